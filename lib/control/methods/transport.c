/* Transports and their options. */
#include "control/methods/transport.h"

#include <stdio.h>
#include <string.h>

#include "control/call.h"
#include "control/methods/pools.h"
#include "control/object.h"
#include "control/phase.h"
#include "control/result.h"
#include "nvme/identify.h"
#include "schema/methods/methods.h"
#include "schema/words.h"
#include "util/log.h"
#include "util/text.h"

static int make_transport_key(struct call *call)
{
	return call_set_key(call, "transport\t%s", call_string(call, "trtype"));
}

static bool has_only_older_limit(const json_t *params)
{
	return json_object_get(params, "max_qpairs_per_ctrlr") &&
	       !json_object_get(params, "max_io_qpairs_per_ctrlr");
}

static uint16_t read_masked_oncs(const json_t *params)
{
	static const uint16_t bits[] = { NVME_ONCS_COMPARE, NVME_ONCS_DATASET_MANAGEMENT,
					 NVME_ONCS_WRITE_ZEROES, NVME_ONCS_RESERVATIONS, NVME_ONCS_COPY };
	const json_t *names = json_object_get(params, "masked_oncs");
	uint16_t mask = 0;

	for (size_t i = 0; i < json_array_size(names); i++)
		mask |= bits[words_find(ONCS_NAMES, json_string_value(json_array_get(names, i)))];
	return mask;
}

static struct transport_options read_options(const json_t *params)
{
	const struct method *method = schema_find("nvmf_create_transport");
	struct transport_options options = transport_default_options();

	options.max_io_qpairs_per_ctrlr = (uint32_t)method_number(method, params, "max_io_qpairs_per_ctrlr");
	if (has_only_older_limit(params))
		options.max_io_qpairs_per_ctrlr =
			(uint32_t)method_number(method, params, "max_qpairs_per_ctrlr") - 1;
	options.max_queue_depth = (uint32_t)method_number(method, params, "max_queue_depth");
	options.in_capsule_data_size = (uint32_t)method_number(method, params, "in_capsule_data_size");
	if (!json_object_get(params, "in_capsule_data_size") &&
	    strcasecmp(param_string(params, "trtype"), "RDMA") == 0)
		options.in_capsule_data_size = TRANSPORT_RDMA_IN_CAPSULE_DATA_SIZE;
	options.max_io_size = (uint32_t)method_number(method, params, "max_io_size");
	options.max_aq_depth = (uint32_t)method_number(method, params, "max_aq_depth");
	options.kas = (uint32_t)method_number(method, params, "kas");
	options.min_kato = (uint32_t)method_number(method, params, "min_kato");
	options.sock_priority = (uint32_t)method_number(method, params, "sock_priority");
	options.busy_poll_usecs = (uint32_t)method_number(method, params, "busy_poll_usecs");
	options.busy_poll_budget = (uint32_t)method_number(method, params, "busy_poll_budget");
	options.prefer_busy_poll = method_boolean(method, params, "prefer_busy_poll");
	text_copy(options.congestion_control, sizeof(options.congestion_control),
		  param_string(params, "congestion_control") ?: "");
	options.max_srq_depth = (uint32_t)method_number(method, params, "max_srq_depth");
	options.acceptor_backlog = (uint32_t)method_number(method, params, "acceptor_backlog");
	options.c2h_success = method_boolean(method, params, "c2h_success");
	options.no_srq = method_boolean(method, params, "no_srq");
	options.no_wr_batching = method_boolean(method, params, "no_wr_batching");
	options.masked_oncs = read_masked_oncs(params);
	if (json_array_size(json_object_get(params, "masked_fuses")) > 0)
		options.masked_fuses = NVME_FUSES_COMPARE_AND_WRITE;
	return options;
}

static int check_transport(struct call *call)
{
	if (!call->exists)
		return 0;
	return error_set(&call->error, -EEXIST, "Transport type '%s' already exists, and keeps its options%s",
			 call_string(call, "trtype"), phase_next_start_advice());
}

static int check_saved(const json_t *saved, const struct bdev_pool_options *pools, struct error *error)
{
	struct transport_options options = read_options(saved);
	enum nvme_trtype trtype;

	if (nvme_trtype_parse(&trtype, param_string(saved, "trtype"), error) < 0)
		return error->code;
	return transport_check(trtype, &options, pools, error);
}

static int check_next_options(struct call *call)
{
	struct bdev_pool_options pools = pools_saved();

	if (!call->exists)
		return error_set(&call->error, -ENODEV,
				 "transport %s does not exist; nvmf_create_transport makes one",
				 call_string(call, "trtype"));
	/* The saved newer form would win over the older. */
	if (has_only_older_limit(call->params))
		json_object_del(call->saved, "max_io_qpairs_per_ctrlr");
	return check_saved(call->saved, &pools, &call->error);
}

int transports_check_pools(const struct bdev_pool_options *pools, struct error *error)
{
	struct bdev_pool_options before = pools_saved();
	struct error unused;

	object_for_each(object, STAGE_TRANSPORT) {
		if (object->entry && check_saved(object_params(object), pools, error) < 0 &&
		    check_saved(object_params(object), &before, &unused) == 0)
			return error_prefix(error, "a saved transport could not start with these pools");
	}
	return 0;
}

static void note_clamped(struct call *call, const struct transport_options *settled)
{
	const struct {
		const char *name;
		uint32_t value;
	} limits[] = { { "max_queue_depth", settled->max_queue_depth },
		       { "max_io_size", settled->max_io_size },
		       { "max_aq_depth", settled->max_aq_depth },
		       { "in_capsule_data_size", settled->in_capsule_data_size } };

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		if (json_object_get(call->params, limits[i].name) &&
		    call_number(call, limits[i].name) != limits[i].value)
			log_notice("transport %s: %s %lld is out of range, so %u is used",
				   call_string(call, "trtype"), limits[i].name,
				   (long long)call_number(call, limits[i].name), limits[i].value);
	}
}

static int create_transport(struct call *call)
{
	struct transport_options options = read_options(call->params);
	enum nvme_trtype trtype;

	if (nvme_trtype_parse(&trtype, call_string(call, "trtype"), &call->error) < 0)
		return call->error.code;
	if (transport_create(trtype, &options, &call->error) < 0)
		return call->error.code;
	note_clamped(call, &transport_find(trtype)->options);
	return 0;
}

static struct transport *find_transport(const char *name)
{
	enum nvme_trtype trtype;
	struct error unused;

	return nvme_trtype_parse(&trtype, name, &unused) < 0 ? NULL : transport_find(trtype);
}

/* Ports go on for a moment after their last listener, until their connections have closed. */
static int check_unused(struct call *call)
{
	const char *trtype = call_string(call, "trtype");
	const struct transport *transport = find_transport(trtype);
	char prefix[KEY_SIZE];
	char name[OBJECT_NAME_SIZE];

	snprintf(prefix, sizeof(prefix), "\tlistener\t%s ", trtype);
	object_for_each(object, STAGE_LISTENER) {
		if (strstr(object->key, prefix))
			return error_set(&call->error, -EBUSY,
					 "transport %s is in use by %s; remove that first", trtype,
					 key_describe(object->key, name));
	}
	if (transport && transport->ports > 0)
		return error_set(&call->error, -EAGAIN,
				 "transport %s still has connections that are closing; try again", trtype);
	return 0;
}

static int destroy_transport(struct call *call)
{
	transport_destroy(find_transport(param_string(call->saved, "trtype")));
	return 0;
}

/* Clients compare what they get with what they sent, so the hints come back too. */
static void put_hints(json_t *object, const json_t *saved)
{
	static const char *const hints[] = { "iobuf_small_cache_size", "iobuf_large_cache_size",
					     "dif_insert_or_strip",    "zcopy",
					     "abort_timeout_sec",      "ack_timeout",
					     "data_wr_pool_size",      "disable_command_passthru" };
	const struct method *method = schema_find("nvmf_create_transport");

	for (size_t i = 0; i < ARRAY_SIZE(hints); i++) {
		if (schema_find_param(method->params, hints[i])->type == TYPE_BOOLEAN)
			put_boolean(object, hints[i], method_boolean(method, saved, hints[i]));
		else
			put_number(object, hints[i], (uint64_t)method_number(method, saved, hints[i]));
	}
}

static json_t *describe_transport(struct call *call, const struct transport *transport)
{
	const struct transport_options *options = &transport->options;
	json_t *object = json_pack("{s:s}", "trtype", nvme_trtype_name(transport->trtype));

	call_set_key(call, "transport\t%s", nvme_trtype_name(transport->trtype));
	put_number(object, "max_queue_depth", options->max_queue_depth);
	put_number(object, "max_io_qpairs_per_ctrlr", options->max_io_qpairs_per_ctrlr);
	put_number(object, "in_capsule_data_size", options->in_capsule_data_size);
	put_number(object, "max_io_size", options->max_io_size);
	put_number(object, "max_aq_depth", options->max_aq_depth);
	put_hints(object, object_saved_params(call->key));
	put_number(object, "kas", options->kas);
	put_number(object, "min_kato", options->min_kato);
	if (transport->trtype == NVME_TRTYPE_TCP) {
		put_boolean(object, "c2h_success", options->c2h_success);
		put_number(object, "sock_priority", options->sock_priority);
		if (options->congestion_control[0])
			put_string(object, "congestion_control", options->congestion_control);
		if (options->busy_poll_usecs) {
			put_number(object, "busy_poll_usecs", options->busy_poll_usecs);
			put_number(object, "busy_poll_budget", options->busy_poll_budget);
			put_boolean(object, "prefer_busy_poll", options->prefer_busy_poll);
		}
	} else {
		put_number(object, "max_srq_depth", options->max_srq_depth);
		put_boolean(object, "no_srq", options->no_srq);
		put_number(object, "acceptor_backlog", options->acceptor_backlog);
		put_boolean(object, "no_wr_batching", options->no_wr_batching);
	}
	return object;
}

static int get_transports(struct call *call)
{
	const char *name = call_string(call, "trtype");
	const struct transport *wanted = name ? find_transport(name) : NULL;

	if (name && !wanted)
		return error_set(&call->error, -ENODEV,
				 "transport %s does not exist; nvmf_create_transport makes one", name);
	call_return(call, json_array());
	list_for_each(struct transport, transport, target_transports(), link) {
		if (!wanted || transport == wanted)
			json_array_append_new(call->result, describe_transport(call, transport));
	}
	return 0;
}

static const struct object_kind transport_kind = {
	.section = "nvmf",
	.stage = STAGE_TRANSPORT,
	.make_key = make_transport_key,
	.destroy = destroy_transport,
	.shared_lock = TRANSPORTS_LOCK,
};

const struct handler transport_next_start_handler = { "nvmf_create_transport", EFFECT_SET, &transport_kind,
						      .check = check_next_options, FAILS_AS_INVALID };

const struct handler transport_handlers[] = {
	{ "nvmf_create_transport", EFFECT_CREATE, &transport_kind, .check = check_transport,
	  .run = create_transport, .dry_run = create_transport, .code = RPC_INTERNAL_ERROR },
	{ "heddle_delete_transport", EFFECT_DELETE, &transport_kind, .check = check_unused },
	{ "nvmf_get_transports", .run = get_transports },
	{ 0 },
};
