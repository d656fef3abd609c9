/* Adding and removing namespaces, and setting their ANA groups and the hosts that see them. */
#include "control/methods/namespace.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bdev/bdev.h"
#include "control/bdev_kind.h"
#include "control/call.h"
#include "control/methods/namespace_identifiers.h"
#include "control/methods/params.h"
#include "control/methods/reservation_files.h"
#include "control/methods/subsystem.h"
#include "control/object.h"
#include "control/restore.h"
#include "control/state.h"
#include "nvmf/namespace.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/file.h"
#include "util/text.h"

struct add_context {
	struct work work;
	struct call *call;
	int result;
	char reservations[PATH_MAX];
};

/* nvmf_subsystem_add_ns has them in an object of their own. */
static json_t *fields(const json_t *params)
{
	json_t *inner = json_object_get(params, "namespace");

	return inner ? inner : (json_t *)params;
}

static const json_t *bases(const json_t *params)
{
	return json_object_get(fields(params), "bdev_name");
}

static const char *needed_bdev(const json_t *saved)
{
	return json_string_value(bases(saved));
}

static int set_key(struct call *call, int64_t nsid)
{
	return call_set_key(call, "subsystem\t%s\tnamespace\t%" PRId64, call_string(call, "nqn"), nsid);
}

static int make_key(struct call *call)
{
	if (needed_bdev(call->params))
		param_resolve_bdev(fields(call->params), "bdev_name");
	return set_key(call, param_number(fields(call->params), "nsid", 0));
}

static struct namespace *lookup(struct call *call)
{
	const struct subsystem *subsystem = subsystems_lookup(call);
	uint32_t nsid = (uint32_t)param_number(fields(call->params), "nsid", 0);
	struct namespace *namespace = subsystem ? namespace_find(subsystem, nsid) : NULL;

	if (subsystem && !namespace)
		error_format(&call->error, -ENOENT, "namespace %u of subsystem %s has gone with its device",
			     nsid, subsystem->nqn);
	return namespace;
}

/* Adding */

static void remove_reservations(struct work *work)
{
	struct add_context *context = container_of(work, struct add_context, work);

	if (unlink(context->reservations) < 0)
		context->result = errno == ENOENT ? 0 : -errno;
	else
		context->result = file_sync_directory(state_directory());
}

static int read_identifier(const json_t *params, const char *name, uint8_t *bytes, size_t size,
			   struct error *error)
{
	const char *text = param_string(params, name);

	if (!text || text_to_bytes(text, bytes, size))
		return 0;
	return error_set(error, -EINVAL, "'namespace.%s' is '%.64s', but must be %zu hexadecimal digits",
			 name, text, 2 * size);
}

static bool has_pending_namespace(const char *key)
{
	char root[KEY_SIZE];

	object_for_each_child(part, key_root(key, root)) {
		if (part->state != OBJECT_ACTIVE && part->handler->kind->stage == STAGE_NAMESPACE)
			return true;
	}
	return false;
}

/* The target would choose the NSID of a pending namespace. 0 leaves the choice to it. */
static int64_t choose_nsid(struct call *call)
{
	bool must_choose = restore_has_pending() && has_pending_namespace(call->key);
	int64_t nsid = 0;

	while (must_choose && set_key(call, ++nsid) == 0 && object_saved_params(call->key))
		continue;
	return nsid;
}

static int add_with(struct call *call, const char *ptpl_file)
{
	json_t *params = fields(call->saved);
	struct subsystem *subsystem = subsystems_lookup(call);
	struct namespace_options options = {
		.nsid = (uint32_t)param_number(params, "nsid", 0),
		.anagrpid = (uint32_t)param_number(params, "anagrpid", 0),
		.no_auto_visible = param_boolean(params, "no_auto_visible", false),
		.without_eui64 = param_string(params, "moved_from") != NULL,
		.is_exclusive = param_boolean(params, "exclusive", false),
		.ptpl_file = ptpl_file,
	};
	struct error *error = &call->error;
	struct bdev *bdev;
	uint32_t nsid;

	if (!subsystem || bdev_lookup(needed_bdev(call->saved), &bdev, error) < 0 ||
	    param_uuid(params, "uuid", &options.uuid, error) < 0 ||
	    read_identifier(params, "nguid", options.nguid, sizeof(options.nguid), error) < 0 ||
	    read_identifier(params, "eui64", options.eui64, sizeof(options.eui64), error) < 0)
		return error->code;
	options.without_nguid = param_string(params, "nguid") != NULL;
	namespace_identifiers_adjust(bdev, &options);
	if (!options.nsid && call->is_restoring)
		return error_set(error, -EINVAL, "the saved call has no 'namespace.nsid'");
	if (!options.nsid)
		options.nsid = (uint32_t)choose_nsid(call);

	/* The member is allocated first: a rollback needs the NSID. */
	if (json_object_set_new(params, "nsid", json_integer(options.nsid)) < 0)
		return error_set_errno(error, -ENOMEM, "cannot add the namespace");
	if (namespace_add(subsystem, bdev, &options, &nsid, call_done, call, error) < 0)
		return error->code;
	json_integer_set(json_object_get(params, "nsid"), nsid);
	call_return(call, json_integer(nsid));
	return CALL_ASYNC;
}

static void reservations_removed(struct work *work)
{
	struct add_context *context = container_of(work, struct add_context, work);
	struct call *call = context->call;
	int result = context->result < 0 ? error_set_errno(&call->error, context->result, "cannot remove %s",
							   context->reservations)
					 : add_with(call, context->reservations);

	free(context);
	if (result < 0)
		call_done(call, &call->error);
}

/* A new namespace must not inherit the reservations of one that was removed. */
static int add_with_state(struct call *call, const struct bdev *bdev, bool is_put_back)
{
	struct add_context *context = calloc(1, sizeof(*context));
	char name[RESERVATION_FILE_NAME_SIZE];

	if (!context)
		return error_set_errno(&call->error, -ENOMEM, "cannot add the namespace");
	reservation_file_name(call->saved, name);
	snprintf(context->reservations, sizeof(context->reservations), "%s/%s", state_directory(), name);

	/* With a claimed bdev, or the file of a namespace that has moved, the call is about to fail. */
	if (is_put_back || bdev->claim || call->is_restoring ||
	    namespace_has_ptpl_file(context->reservations)) {
		int result = add_with(call, context->reservations);

		free(context);
		return result;
	}
	context->call = call;
	work_submit(runtime_control(), &context->work, remove_reservations, reservations_removed);
	return CALL_ASYNC;
}

/* Otherwise hosts would write to a bdev that the next start may not serve. */
static int check_settled(struct call *call)
{
	struct object *object = object_find(call->key);

	if (!object)
		return 0;
	object->is_in_doubt &= state_is_in_doubt();
	if (!object->is_in_doubt)
		return 0;
	return error_set(&call->error, -EIO,
			 "the saved state may name either side of its move; repair the state directory, and "
			 "then save any change or restart the target");
}

static int add(struct call *call)
{
	bool is_put_back = call_boolean(call, "keep_reservations");
	struct bdev *bdev;

	json_object_del(call->saved, "keep_reservations");
	if (param_make_absolute(fields(call->saved), "ptpl_file", &call->error) < 0 ||
	    bdev_lookup(needed_bdev(call->saved), &bdev, &call->error) < 0)
		return call->error.code;

	const char *ptpl_file = param_string(fields(call->saved), "ptpl_file");

	return ptpl_file || !state_directory() ? add_with(call, ptpl_file)
					       : add_with_state(call, bdev, is_put_back);
}

/* The dry run may not have created the bdev. */
static int dry_run_add(struct call *call)
{
	const char *name = needed_bdev(call->saved);

	if (!bdev_find(name) && bdev_create_placeholder(name, 512, NULL, &call->error) < 0)
		return call->error.code;
	return add_with(call, NULL);
}

static int add_if_settled(struct call *call)
{
	return check_settled(call) ?: add(call);
}

static int remove_namespace(struct call *call)
{
	struct namespace *namespace = lookup(call);

	if (!namespace)
		return 0;
	namespace_remove(namespace, call_done, call);
	return CALL_ASYNC;
}

static int check_group(struct call *call)
{
	json_object_set(fields(call->saved), "anagrpid", json_object_get(call->params, "anagrpid"));
	return subsystems_check_ana_group(call, call_number(call, "anagrpid"));
}

static int set_group(struct call *call)
{
	struct namespace *namespace = lookup(call);

	if (!namespace)
		return call->error.code;
	return namespace_set_ana_group(namespace, (uint32_t)call_number(call, "anagrpid"), &call->error);
}

/* Masking */

static int make_ns_host_key(struct call *call)
{
	return call_set_key(call, "subsystem\t%s\tnamespace\t%" PRId64 "\thost\t%s", call_string(call, "nqn"),
			    call_number(call, "nsid"), call_string(call, "host"));
}

static int check_ns_host(struct call *call)
{
	if (param_boolean(fields(call->parent), "no_auto_visible", false))
		return nvme_nqn_check(call_string(call, "host"), &call->error);
	return error_set(&call->error, -EINVAL,
			 "every host sees namespace %" PRId64 " of subsystem %s; add it with no_auto_visible",
			 call_number(call, "nsid"), call_string(call, "nqn"));
}

static int add_ns_host(struct call *call)
{
	struct namespace *namespace = lookup(call);

	if (!namespace)
		return call->error.code;
	return namespace_show_to_host(namespace, call_string(call, "host"), true, &call->error);
}

static int remove_ns_host(struct call *call)
{
	struct namespace *namespace = lookup(call);

	return namespace ? namespace_show_to_host(namespace, call_string(call, "host"), false, &call->error)
			 : 0;
}

static const struct object_kind kind = {
	.section = "nvmf",
	.stage = STAGE_NAMESPACE,
	.make_key = make_key,
	.destroy = remove_namespace,
	.bases = bases,
	.claims_bases = true,
};

static const struct object_kind ns_host_kind = { "nvmf", STAGE_VISIBILITY, .make_key = make_ns_host_key,
						 .destroy = remove_ns_host };

const struct handler namespace_handlers[] = {
	{ "nvmf_subsystem_add_ns", EFFECT_CREATE, &kind, .run = add_if_settled, .dry_run = dry_run_add,
	  FAILS_AS_INVALID },
	{ "nvmf_subsystem_remove_ns", EFFECT_DELETE, &kind, FAILS_AS_INVALID },
	{ "nvmf_subsystem_set_ns_ana_group", EFFECT_CHANGE, &kind, .check = check_group, .run = set_group,
	  FAILS_AS_INVALID },
	{ "nvmf_ns_add_host", EFFECT_SET, &ns_host_kind, .check = check_ns_host, .run = add_ns_host,
	  FAILS_AS_INVALID },
	{ "nvmf_ns_remove_host", EFFECT_DELETE, &ns_host_kind, .check = check_ns_host, .may_be_absent = true,
	  FAILS_AS_INVALID },
	{ 0 },
};
