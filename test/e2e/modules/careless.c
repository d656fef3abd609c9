/* A layer that makes the mistake which its parameter "mistake" names. A wrong size is the parameter "size".
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include <heddle/module.h>

static char mistake[32];
static uint32_t wrong_size;

static bool makes(const char *name)
{
	return strcmp(mistake, name) == 0;
}

static uint32_t size_for(const char *name, uint32_t right)
{
	return makes(name) ? wrong_size : right;
}

static int open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	*state = channel;
	return makes("open") ? ENOMEM : 0;
}

static void base_done(void *io, int result)
{
	heddle_bdev_io_complete(io, result);
}

static void submit(void *channel, struct heddle_bdev_io *io)
{
	struct heddle_bdev_request request = { .size = size_for("io_get", sizeof(request)) };
	int result = heddle_bdev_io_get(io, &request);

	request.size = size_for("submit", sizeof(request));
	if (makes("no_op"))
		request.op = 0;
	if (result == 0)
		result = heddle_bdev_channel_submit(channel, 0, &request, base_done, io);
	if (result < 0)
		heddle_bdev_io_complete(io, result);
}

static void run_create(struct heddle_call *call)
{
	snprintf(mistake, sizeof(mistake), "%s", heddle_call_string(call, "mistake"));
	wrong_size = (uint32_t)heddle_call_number(call, "size", 0);

	const char *bases[] = { heddle_call_string(call, "base_bdev_name"), NULL };
	struct heddle_bdev_info info = { .size = size_for("get_info", sizeof(info)) };
	const struct heddle_bdev_ops ops = { size_for("ops", sizeof(ops)), open_channel, .submit = submit };
	const struct heddle_bdev_options options = { size_for("options", sizeof(options)), .info = &info,
						     .ops = &ops, .bases = bases };
	int result = heddle_bdev_get_info(bases[0], &info);

	info.size = size_for("info", sizeof(info));
	if (result < 0)
		heddle_call_fail(call, result, "get_info: %s", result == -EINVAL ? "a bad size" : "no base");
	else
		heddle_bdev_create(call, &options, NULL);
}

static int check_delete(struct heddle_call *call, struct heddle_error *error)
{
	return makes("check") ? EBUSY : 0;
}

static const struct heddle_param create_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "Of the layer." },
	{ "base_bdev_name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "What is below." },
	{ "mistake", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "What to do wrong." },
	{ "size", HEDDLE_PARAM_NUMBER, 0, NULL, "The wrong size." },
	{ 0 },
};

static const struct heddle_param name_only[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "Which one." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{ "bdev_careless_create", "Make it.", NULL, create_params, HEDDLE_EFFECT_CREATE, .run = run_create },
	{ "bdev_careless_delete", "Delete it.", NULL, name_only, HEDDLE_EFFECT_DELETE,
	  .check = check_delete },
	{ 0 },
};

HEDDLE_MODULE(.name = "careless", .methods = methods);
