/* A bdev's histogram is a saved setting. Its counts begin anew at each start. */
#include "control/methods/histogram.h"

#include <endian.h>
#include <stdlib.h>

#include <openssl/evp.h>

#include "bdev/histogram.h"
#include "control/call.h"
#include "control/methods/params.h"
#include "schema/methods/methods.h"
#include "schema/words.h"
#include "util/clock.h"

static int make_key(struct call *call)
{
	return call_set_key(call, "histogram\t%s", param_resolve_bdev(call->params, "name"));
}

static const json_t *counted_bdev(const json_t *params)
{
	return json_object_get(params, "name");
}

/* Each call stands alone, so an opc of an earlier one does not stay. */
static int check_enable(struct call *call)
{
	json_decref(call->saved);
	call->saved = json_incref(call->params);
	if (call_number(call, "min_nsec") < call_number(call, "max_nsec"))
		return 0;
	return error_set(&call->error, -EINVAL, "'min_nsec' must be below 'max_nsec'");
}

static int enable(struct call *call)
{
	const char *type = call_string(call, "opc");
	struct bdev_histogram_shape shape = bdev_histogram_shape(
		(unsigned int)call_number(call, "granularity"), (uint64_t)call_number(call, "min_nsec"),
		(uint64_t)call_number(call, "max_nsec"),
		type ? BDEV_IO_BIT(words_find(BDEV_IO_TYPE_NAMES, type)) : BDEV_ALL_TYPES);
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	if (bdev_set_histogram(bdev, call_boolean(call, "enable") ? &shape : NULL) < 0)
		return error_set_errno(&call->error, -ENOMEM, "bdev '%s'", bdev->name);
	return 0;
}

static const struct bdev_histogram_shape *find_shape(struct call *call, struct bdev **bdev)
{
	if (bdev_lookup(call_string(call, "name"), bdev, &call->error) < 0)
		return NULL;
	if (bdev_get_histogram_shape(*bdev))
		return bdev_get_histogram_shape(*bdev);
	call->rpc_error_code = RPC_INTERNAL_ERROR;
	error_format(&call->error, -EFAULT, "bdev '%s' has no histogram; bdev_enable_histogram starts one",
		     (*bdev)->name);
	return NULL;
}

static int get_histogram(struct call *call)
{
	struct bdev *bdev;
	const struct bdev_histogram_shape *shape = find_shape(call, &bdev);

	if (!shape)
		return call->error.code;

	size_t buckets = bdev_histogram_buckets(shape);
	size_t size = buckets * sizeof(uint64_t);
	uint64_t *counts = malloc(size + 4 * DIV_ROUND_UP(size, 3) + 1); /* And then their base64. */

	if (!counts)
		return error_set_errno(&call->error, -ENOMEM, "bdev '%s'", bdev->name);
	for (size_t i = 0; i < buckets; i++)
		counts[i] = htole64(bdev_get_histogram_count(bdev, i));
	EVP_EncodeBlock((uint8_t *)(counts + buckets), (const uint8_t *)counts, (int)size);
	call_return(call,
		    json_pack("{s:s, s:i, s:i, s:i, s:I}", "histogram", (const char *)(counts + buckets),
			      "granularity", shape->granularity, "min_range", shape->min_range, "max_range",
			      shape->max_range, "tsc_rate", (json_int_t)SECOND));
	free(counts);
	return 0;
}

static const struct object_kind kind = { "bdev", STAGE_BDEV_SETTING, .make_key = make_key,
					 .bases = counted_bdev };

const struct handler histogram_handlers[] = {
	{ "bdev_enable_histogram", EFFECT_SET, &kind, .check = check_enable, .run = enable },
	{ "bdev_get_histogram", .run = get_histogram },
	{ 0 },
};
