/*
 * An example module: a bdev that lies on another, with a switch that protects it from writes.
 *
 *     cc -shared -fPIC $(pkg-config --cflags heddle) -o guard.so guard.c
 *     nvmf_tgt --module ./guard.so &
 *     heddlectl -r 50 bdev_malloc_create -b Malloc0 64 512
 *     heddlectl bdev_guard_create Guard0 Malloc0
 *     heddlectl bdev_guard_set Guard0 --protect
 */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include <heddle/module.h>

struct guard {
	struct heddle_bdev *bdev;
	atomic_bool protect; /* The control thread writes it, and the reactors read it. */
};

struct guard_channel {
	struct guard *guard;
	struct heddle_bdev_channel *channel;
};

static int open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	struct guard_channel *own = malloc(sizeof(*own));

	if (!own)
		return -ENOMEM;
	*own = (struct guard_channel){ user, channel };
	*state = own;
	return 0;
}

static void base_done(void *io, int result)
{
	heddle_bdev_io_complete(io, result);
}

static void submit(void *state, struct heddle_bdev_io *io)
{
	struct guard_channel *own = state;
	struct heddle_bdev_request request = { .size = sizeof(request) };
	int result = heddle_bdev_io_get(io, &request);

	if (result == 0 && own->guard->protect && request.op != HEDDLE_BDEV_READ &&
	    request.op != HEDDLE_BDEV_FLUSH)
		result = -EROFS;
	if (result == 0)
		result = heddle_bdev_channel_submit(own->channel, 0, &request, base_done, io);
	if (result < 0)
		heddle_bdev_io_complete(io, result);
}

static void base_resized(void *user, unsigned int base, uint64_t block_count)
{
	struct guard *guard = user;

	(void)base;
	heddle_bdev_resize(guard->bdev, block_count);
}

static const struct heddle_bdev_ops ops = {
	.size = sizeof(ops),
	.open_channel = open_channel,
	.submit = submit,
	.close_channel = free,
	.base_resized = base_resized,
	.destroy = free,
};

static void run_create(struct heddle_call *call)
{
	const char *bases[] = { heddle_call_string(call, "base_bdev_name"), NULL };
	struct heddle_bdev_info info = { .size = sizeof(info) };

	if (heddle_bdev_get_info(bases[0], &info) < 0) {
		heddle_call_fail(call, -ENODEV, "there is no bdev '%s'", bases[0]);
		return;
	}

	struct guard *guard = calloc(1, sizeof(*guard));
	const struct heddle_bdev_options options = {
		.size = sizeof(options),
		.info = &info,
		.ops = &ops,
		.user = guard,
		.bases = bases,
	};

	if (!guard) {
		heddle_call_fail(call, -ENOMEM, "out of memory");
		return;
	}
	guard->protect = heddle_call_number(call, "protect", false);
	if (heddle_bdev_create(call, &options, &guard->bdev) < 0)
		free(guard);
}

static void run_set(struct heddle_call *call)
{
	const char *name = heddle_call_string(call, "name");
	struct guard *guard = heddle_bdev_find(call, name);

	if (!guard) {
		heddle_call_fail(call, -ENODEV, "guard bdev '%s' is gone", name);
		return;
	}
	guard->protect = heddle_call_number(call, "protect", guard->protect);
	heddle_call_reply(call, "true");
}

static const struct heddle_param create_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The new bdev's name." },
	{ "base_bdev_name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The bdev that it lies on." },
	{ "protect", HEDDLE_PARAM_BOOLEAN, 0, "-p", "Refuse writes from the start." },
	{ 0 },
};

static const struct heddle_param set_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The guard bdev." },
	{ "protect", HEDDLE_PARAM_BOOLEAN, 0, "-p", "Refuse writes." },
	{ 0 },
};

static const struct heddle_param delete_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The guard bdev." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{
		.name = "bdev_guard_create",
		.help = "Put a write-protect switch on a bdev.",
		.positionals = "name base_bdev_name",
		.params = create_params,
		.effect = HEDDLE_EFFECT_CREATE,
		.run = run_create,
	},
	{
		.name = "bdev_guard_set",
		.help = "Set the switch.",
		.positionals = "name",
		.params = set_params,
		.effect = HEDDLE_EFFECT_CHANGE,
		.run = run_set,
	},
	{
		.name = "bdev_guard_delete",
		.help = "Delete a guard bdev. Its base stays.",
		.positionals = "name",
		.params = delete_params,
		.effect = HEDDLE_EFFECT_DELETE,
	},
	{ 0 },
};

HEDDLE_MODULE(.name = "guard", .methods = methods);
