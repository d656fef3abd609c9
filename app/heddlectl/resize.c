/* resize: grows a disk, and tells its hosts. */
#include <errno.h>
#include <string.h>

#include "bdev_info.h"
#include "command.h"
#include "disk.h"
#include "image.h"
#include "util/size.h"
#include "util/text.h"

/* "20G", or "+5G" for so much more. */
static int read_size(const char *text, const json_t *bdev, uint64_t *size, struct error *error)
{
	uint64_t present = (uint64_t)bdev_info_size(bdev);
	uint64_t block_size = (uint64_t)param_number(bdev, "block_size", 1);
	char shown[SIZE_TEXT_SIZE];

	if (size_parse(text + (*text == '+'), size, error) < 0)
		return error->code;
	*size += *text == '+' ? present : 0;
	if (*size < present)
		return error_set(error, -EINVAL, "the disk has %s, and would lose data if it shrank",
				 size_format(present, shown));
	if (*size > INT64_MAX || *size % block_size != 0)
		return error_set(error, -EINVAL, "%s is too large, or no whole number of blocks of %u bytes",
				 text, (unsigned int)block_size);
	return 0;
}

static int grow(struct client *client, const json_t *bdev, const char *text, struct error *error)
{
	const json_t *driver = json_object_get(bdev, "driver_specific");
	const char *filename = bdev_info_string(bdev, "filename");
	const char *name = param_string(bdev, "name");
	uint64_t size = 0;

	if (bdev_info_string(bdev, "fault"))
		return error_set(error, -EIO, "%s", bdev_info_string(bdev, "fault"));
	if (text && read_size(text, bdev, &size, error) < 0)
		return error->code;
	if (filename && text && image_grow(filename, size, error) < 0)
		return error->code;
	if (filename)
		return client_call(client,
				   json_object_get(driver, "uring") ? "bdev_uring_rescan" : "bdev_aio_rescan",
				   json_pack("{s:s}", "name", name), NULL, error);
	if (json_object_get(driver, "lvol"))
		return text ? client_call(client, "bdev_lvol_resize",
					  json_pack("{s:s, s:I}", "name", name, "size", (json_int_t)size),
					  NULL, error)
			    : error_set(error, -EINVAL, "a volume needs its new size, such as 40G or +5G");
	return error_set(error, -ENOTSUP, "bdev %s is a %s; resize takes files, block devices and volumes",
			 name, param_string(bdev, "product_name"));
}

static json_t *fetch_bdev(struct client *client, const char *name, struct error *error)
{
	return client_query(client, "bdev_get_bdevs", json_pack("{s:s}", "name", name), error);
}

static void print_sizes(const char *typed, const json_t *before, const json_t *after)
{
	char sizes[2][SIZE_TEXT_SIZE];
	char escaped[PATH_MAX];

	text_escape(escaped, sizeof(escaped), typed);
	printf("%s: %s -> %s\n", escaped, size_format((uint64_t)bdev_info_size(before), sizes[0]),
	       size_format((uint64_t)bdev_info_size(after), sizes[1]));
}

static int run_resize(struct client *client, const json_t *params, struct error *error)
{
	const char *typed = param_string(params, "disk");
	json_t *config = saved_fetch(client, error);
	json_t *before = NULL;
	json_t *after = NULL;
	struct disk disk;

	if (config && disk_find_bdev(&disk, client, config, typed, error) == 0)
		before = fetch_bdev(client, disk.bdev, error);
	if (before && grow(client, json_array_get(before, 0), param_string(params, "size"), error) == 0)
		after = fetch_bdev(client, disk.bdev, error);
	if (after)
		print_sizes(typed, json_array_get(before, 0), json_array_get(after, 0));

	int result = after ? 0 : error->code;

	json_decref(after);
	json_decref(before);
	json_decref(config);
	return result;
}

static const struct param resize_params[] = {
	PARAM_STRING("disk", NULL, "The disk's path or bdev name.", .traits = REQUIRED),
	PARAM_STRING("size", NULL,
		     "The new size, such as 20G, or an increase, such as +5G. Default: the current size of "
		     "the file or device."),
	{ 0 },
};

const struct command command_resize = {
	{ "resize", .help = "Grow a disk while it is in use.", .positionals = "disk size",
	  .params = resize_params },
	run_resize,
};
