/* Settings are objects that are only saved. The target reads them when it starts. */
#include "control/methods/setting.h"

#include <stdio.h>
#include <string.h>

#include "control/call.h"
#include "control/methods/keyring.h"
#include "control/methods/pools.h"
#include "control/methods/transport.h"
#include "control/object.h"
#include "control/result.h"
#include "nvmf/target.h"
#include "reactor/runtime.h"
#include "schema/nvme.h"
#include "schema/words.h"
#include "util/cpuset.h"
#include "util/log.h"
#include "util/text.h"

#define SETTING "setting\t"

static int make_key(struct call *call)
{
	return call_set_key(call, SETTING "%s", call->method->name);
}

static int make_socket_options_key(struct call *call)
{
	return call_set_key(call, SETTING "%s %s", call->method->name, call_string(call, "impl_name"));
}

static int read_filter(const json_t *params, unsigned int *filter, struct error *error)
{
	const char *text = method_string(schema_find("nvmf_set_config"), params, "discovery_filter");
	char word[WORD_SIZE];

	*filter = 0;
	if (strcmp(text, "match_any") == 0)
		return 0;
	for (const char *rest = text; rest; rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
		text_copy(word, sizeof(word), rest);
		word[strcspn(word, ",")] = '\0';

		/* In the order of enum discovery_filter. */
		int bit = words_find("transport address svcid", word);

		if (bit < 0)
			return error_set(error, -EINVAL,
					 "'discovery_filter' is '%.64s', but must be match_any, or some of "
					 "transport,address,svcid",
					 text);
		*filter |= 1U << bit;
	}
	return 0;
}

/* Leaves in `cores` those that have a reactor, and fails if there are others. */
static int read_cores(const json_t *params, cpu_set_t *cores, struct error *error)
{
	const char *mask = param_string(params, "poll_groups_mask");
	cpu_set_t given;

	CPU_ZERO(cores);
	if (!mask)
		return 0;
	if (cpuset_parse(&given, mask, error) < 0)
		return error_prefix(error, "'poll_groups_mask'");
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		if (CPU_ISSET(runtime_reactor(i)->core, &given))
			CPU_SET(runtime_reactor(i)->core, cores);
	}
	if (CPU_EQUAL(cores, &given))
		return 0;
	return error_set(error, -EINVAL, "'poll_groups_mask' %s has a core that nvmf_tgt's -m lacks", mask);
}

static int check_config(struct call *call)
{
	unsigned int filter;
	unsigned int hashes;
	unsigned int groups;
	cpu_set_t cores;

	if (read_filter(call->params, &filter, &call->error) < 0 ||
	    keys_read_algorithms(call->params, &hashes, &groups, &call->error) < 0)
		return call->error.code;
	return read_cores(call->params, &cores, &call->error);
}

static int check_pools(struct call *call)
{
	struct bdev_pool_options pools = pools_read(call->saved);

	return transports_check_pools(&pools, &call->error);
}

static uint32_t read_subsystem_limit(const json_t *params)
{
	return (uint32_t)method_number(schema_find("nvmf_set_max_subsystems"), params, "max_subsystems");
}

static uint32_t count_subsystems(void)
{
	uint32_t count = 0;

	object_for_each(object, STAGE_SUBSYSTEM)
		count++;
	return count - 1; /* The discovery subsystem does not count. */
}

static int check_subsystem_limit(struct call *call)
{
	if (read_subsystem_limit(call->saved) >= count_subsystems())
		return 0;
	return error_set(&call->error, -EINVAL, "'max_subsystems' allows %u, but there are %u subsystems",
			 read_subsystem_limit(call->saved), count_subsystems());
}

const char *settings_socket_kind(void)
{
	const json_t *saved = object_saved_params(SETTING "sock_set_default_impl");

	return method_string(schema_find("sock_set_default_impl"), saved, "impl_name");
}

static const json_t *saved_socket_options(const char *kind)
{
	char key[KEY_SIZE];

	snprintf(key, sizeof(key), SETTING "sock_impl_set_options %s", kind);
	return object_saved_params(key);
}

const json_t *settings_for_sockets(void)
{
	return saved_socket_options(settings_socket_kind());
}

static int get_socket_kind(struct call *call)
{
	return call_return(call, json_pack("{s:s}", "impl_name", settings_socket_kind()));
}

static int get_socket_options(struct call *call)
{
	static const char *const numbers[] = { "recv_buf_size", "send_buf_size", "enable_placement_id",
					       "zerocopy_threshold", "tls_version" };
	static const char *const hints[] = { "enable_recv_pipe", "enable_quickack", "enable_ktls" };
	static const char *const sides[] = { "enable_zerocopy_send_server", "enable_zerocopy_send_client" };
	const struct method *method = schema_find("sock_impl_set_options");
	const json_t *saved = saved_socket_options(call_string(call, "impl_name"));

	call_return(call, json_object());
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		put_number(call->result, numbers[i], (uint64_t)method_number(method, saved, numbers[i]));
	for (size_t i = 0; i < ARRAY_SIZE(hints); i++)
		put_boolean(call->result, hints[i], method_boolean(method, saved, hints[i]));
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
		put_boolean(call->result, sides[i], schema_zerocopy(method, saved, sides[i]));
	return 0;
}

static void read_sockets(const json_t *params, struct target_options *options)
{
	const struct method *method = schema_find("sock_impl_set_options");
	int64_t placement = method_number(method, params, "enable_placement_id");

	options->zerocopy = schema_zerocopy(method, params, "enable_zerocopy_send_server");
	options->zerocopy_threshold = schema_zerocopy_threshold(params);
	if (placement >= PLACEMENT_NONE && placement <= PLACEMENT_CPU)
		options->placement = (enum placement)placement;
	else
		log_warning("enable_placement_id %lld has no effect: use 1 for the NIC's queue, or 2 for its "
			    "core",
			    (long long)placement);
}

struct target_options settings_for_target(void)
{
	struct target_options options = target_default_options();
	const json_t *config = object_saved_params(SETTING "nvmf_set_config");
	const json_t *crdt = object_saved_params(SETTING "nvmf_set_crdt");
	uint32_t limit = read_subsystem_limit(object_saved_params(SETTING "nvmf_set_max_subsystems"));
	struct error error;

	/* The settings were checked, but -m may have changed since. */
	if (read_filter(config, &options.discovery_filter, &error) < 0 ||
	    read_cores(config, &options.cores, &error) < 0)
		log_warning("the saved nvmf_set_config applies in part only: %s", error.message);
	if (keys_read_algorithms(config, &options.dhchap_hashes, &options.dhchap_groups, &error) < 0)
		log_warning("the saved nvmf_set_config allows fewer algorithms than it names: %s",
			    error.message);
	/* More may have been made since a lower limit was saved for this start. */
	options.max_subsystems = MAX(limit, count_subsystems());
	options.crdt[0] = (uint16_t)param_number(crdt, "crdt1", 0);
	options.crdt[1] = (uint16_t)param_number(crdt, "crdt2", 0);
	options.crdt[2] = (uint16_t)param_number(crdt, "crdt3", 0);
	read_sockets(settings_for_sockets(), &options);
	return options;
}

static const struct object_kind nvmf = { "nvmf", STAGE_SETTING, .make_key = make_key };
static const struct object_kind iobuf = { "iobuf", STAGE_SETTING, .make_key = make_key };
static const struct object_kind sock = { "sock", STAGE_SETTING, .make_key = make_key };
static const struct object_kind sock_options = { "sock", STAGE_SETTING, .make_key = make_socket_options_key };
static const struct object_kind accel = { "accel", STAGE_SETTING, .make_key = make_key };
static const struct object_kind keyring = { "keyring", STAGE_SETTING, .make_key = make_key };
static const struct object_kind bdev = { "bdev", STAGE_SETTING, .make_key = make_key };
static const struct object_kind late_bdev = { "bdev", STAGE_BDEV_SETTING, .make_key = make_key };

const struct handler setting_handlers[] = {
	{ "nvmf_set_config", EFFECT_SET, &nvmf, .check = check_config, FAILS_AS_INVALID },
	{ "nvmf_set_max_subsystems", EFFECT_SET, &nvmf, .check = check_subsystem_limit },
	{ "nvmf_set_crdt", EFFECT_SET, .kind = &nvmf },
	{ "iobuf_set_options", EFFECT_SET, &iobuf, .check = check_pools },
	{ "sock_set_default_impl", EFFECT_SET, .kind = &sock },
	{ "sock_impl_set_options", EFFECT_SET, .kind = &sock_options },
	{ "sock_get_default_impl", .run = get_socket_kind },
	{ "sock_impl_get_options", .run = get_socket_options },
	{ "accel_set_options", EFFECT_SET, .kind = &accel },
	{ "keyring_linux_set_options", EFFECT_SET, .kind = &keyring },
	{ "bdev_set_options", EFFECT_SET, .kind = &bdev },
	{ "bdev_iscsi_set_options", EFFECT_SET, .kind = &bdev },
	{ "bdev_nvme_set_hotplug", EFFECT_SET, .kind = &late_bdev },
	{ 0 },
};
