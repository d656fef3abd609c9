/* The methods for aio and uring bdevs. */
#include <string.h>
#include <sys/stat.h>

#include "control/bdev_kind.h"
#include "control/identity.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/phase.h"
#include "control/result.h"
#include "control/state.h"
#include "module/file/accept.h"
#include "module/file/file.h"
#include "module/file/handover.h"
#include "util/defaults.h"
#include "util/feature.h"
#include "util/text.h"

/* A restore is tried again anyway, and meanwhile the bdev cannot be deleted. */
#define RESTORE_LOCK_WAIT (1 * SECOND)

/* A configuration file without UUIDs gives the same ones, whether or not it seeds a state directory. */
static enum bdev_file_uuid default_uuid(const struct call *call)
{
	if (call->is_restoring)
		return BDEV_FILE_UUID_LEGACY;
	return state_directory() && phase_state() != DAEMON_LOADING ? BDEV_FILE_UUID_UNIQUE
								    : BDEV_FILE_UUID_REPEATABLE;
}

static int read_options(struct call *call, struct bdev_file_options *options)
{
	/* A uring bdev takes fewer parameters, and has aio's defaults for the others. */
	const struct method *aio = schema_find("bdev_aio_create");
	int result = param_make_absolute(call->params, "filename", &call->error);

	*options = (struct bdev_file_options){
		.name = call_string(call, "name"),
		.filename = call_string(call, "filename"),
		.block_size = (uint32_t)call_number(call, "block_size"),
		.read_only = method_boolean(aio, call->params, "readonly"),
		.write_cache = call_boolean(call, "write_cache"),
		.no_fallocate = !method_boolean(aio, call->params, "fallocate"),
		.skips_examine = !method_boolean(aio, call->params, "examine"),
		.nowait = method_boolean(aio, call->params, "nowait"),
		.lock_wait = call->is_restoring ? RESTORE_LOCK_WAIT : 0,
		.default_uuid = default_uuid(call),
		.is_saved = call->is_restoring,
		.state_directory = state_directory(),
		.force = call_boolean(call, "force") || call->is_restoring,
	};
	if (call_string(call, "identity"))
		text_copy(options->identity, sizeof(options->identity), call_string(call, "identity"));
	return result < 0 ? result : param_uuid(call->params, "uuid", &options->uuid, &call->error);
}

static void file_created(void *context, struct bdev *bdev, const struct error *error)
{
	struct call *call = context;

	if (!bdev) {
		call_done(call, error);
		return;
	}
	call_mark_active(call);
	if (bdev_file_options(bdev)->force)
		json_object_set_new(call->saved, "force", json_true());
	identity_save(call, &bdev->uuid, bdev_file_options(bdev)->identity);
	identity_finish_creation(call, bdev);
}

static int create_file(struct call *call, typeof(bdev_aio_create) *create)
{
	struct bdev_file_options options;

	if (read_options(call, &options) < 0)
		return call->error.code;
	return call_async(create(&options, file_created, call, &call->error));
}

static int create_aio(struct call *call)
{
	return create_file(call, bdev_aio_create);
}

/* The file is not opened, since a running target may hold it. */
static int dry_run_file(struct call *call)
{
	struct bdev_file_options options;
	struct stat status;

	if (read_options(call, &options) < 0)
		return call->error.code;
	if (stat(options.filename, &status) < 0)
		return error_set_errno(&call->error, -errno, "cannot find %s", options.filename);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return error_set(&call->error, -EINVAL, "%s is neither a file nor a block device",
				 options.filename);
	return bdev_create_placeholder(options.name,
				       options.block_size ? options.block_size : BDEV_FILE_DEFAULT_BLOCK_SIZE,
				       &options.uuid, &call->error);
}

static int create_uring(struct call *call)
{
	return BUILT_WITH_URING ? create_file(call, bdev_uring_create)
				: error_set(&call->error, -ENOTSUP, MISSING_URING);
}

static int dry_run_uring(struct call *call)
{
	return BUILT_WITH_URING ? dry_run_file(call) : create_uring(call);
}

static int rescan(struct call *call)
{
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return call_async(
		bdev_file_rescan(bdev, call_boolean(call, "shrink"), file_rescanned, call, &call->error));
}

static const struct object_kind aio_kind = { BDEV_KIND(NULL), .make_key = bdev_kind_make_key,
					     .accept = file_accept };
static const struct object_kind uring_kind = { BDEV_KIND(NULL), .make_key = bdev_kind_make_key,
					       .accept = file_accept };

static const struct handler handlers[] = {
	{ "bdev_aio_create", EFFECT_CREATE, &aio_kind, .run = create_aio, .dry_run = dry_run_file,
	  .awaits_examine = true },
	{ "bdev_aio_rescan", .run = rescan },
	{ "bdev_aio_delete", EFFECT_DELETE, .kind = &aio_kind },
	{ "bdev_uring_create", EFFECT_CREATE, &uring_kind, .run = create_uring, .dry_run = dry_run_uring,
	  .awaits_examine = true },
	{ "bdev_uring_rescan", .run = rescan },
	{ "bdev_uring_delete", EFFECT_DELETE, .kind = &uring_kind },
	{ 0 },
};

struct module module_file = { .handlers = handlers,
			      .prepare_upgrade = file_prepare_upgrade,
			      .upgrade_ended = file_upgrade_ended,
			      .open_early = file_open_early,
			      .close_late = file_close_late };
