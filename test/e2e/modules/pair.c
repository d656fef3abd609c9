/* A module whose bdev claims two bases, under parameters of its own naming. It reads from the first. */
#include <stddef.h>

#include <heddle/module.h>

static int open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	*state = channel;
	return 0;
}

static void base_done(void *io, int result)
{
	heddle_bdev_io_complete(io, result);
}

static void submit(void *channel, struct heddle_bdev_io *io)
{
	struct heddle_bdev_request request = { .size = sizeof(request) };
	int result = heddle_bdev_io_get(io, &request);

	if (result == 0)
		result = heddle_bdev_channel_submit(channel, 0, &request, base_done, io);
	if (result < 0)
		heddle_bdev_io_complete(io, result);
}

static void run_create(struct heddle_call *call)
{
	const char *bases[] = { heddle_call_string(call, "base_bdev_name"),
				heddle_call_string(call, "second"), NULL };
	struct heddle_bdev_info info = { .size = sizeof(info) };
	const struct heddle_bdev_ops ops = { sizeof(ops), open_channel, .submit = submit };
	const struct heddle_bdev_options options = { sizeof(options), .info = &info, .ops = &ops,
						     .bases = bases };

	if (heddle_call_number(call, "may_degrade", 0) && heddle_bdev_get_info(bases[1], &info) < 0)
		bases[1] = NULL;

	int result = heddle_bdev_get_info(bases[0], &info);

	if (result < 0)
		heddle_call_fail(call, result, "there is no bdev '%s'", bases[0]);
	else
		heddle_bdev_create(call, &options, NULL);
}

static const struct heddle_param create_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The new bdev's name." },
	{ "base_bdev_name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The first base." },
	{ "second", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The second base." },
	{ "may_degrade", HEDDLE_PARAM_BOOLEAN, 0, NULL, "Start without the second base if that is missing." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{ "bdev_pair_create", "Make it.", NULL, create_params, HEDDLE_EFFECT_CREATE, .run = run_create },
	{ 0 },
};

HEDDLE_MODULE(.name = "pair", .methods = methods);
