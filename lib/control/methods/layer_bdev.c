/*
 * The delay, error and split bdevs. The configurations that SPDK saves list these before their bases, so one
 * whose base is missing is no error: it waits, and is made the moment that the base is.
 */
#include <stdlib.h>
#include <string.h>

#include "bdev/module/delay.h"
#include "bdev/module/error.h"
#include "bdev/module/split.h"
#include "bdev/stack.h"
#include "control/methods/methods.h"
#include "control/object.h"
#include "util/log.h"
#include "util/text.h"

struct layer_kind {
	struct kind kind;
	int (*create)(struct bdev *base, const json_t *params, struct error *error);
};

struct waiter {
	struct list link;
	const struct layer_kind *kind;
	json_t *params;
	char key[KEY_SIZE];
};

/* By enum bdev_delay_latency. */
static const char *const latency_params[BDEV_DELAY_LATENCIES] = { "avg_read_latency", "p99_read_latency",
								  "avg_write_latency", "p99_write_latency" };

static struct list waiters = LIST_INITIALIZER(waiters);

static const char *base_param(const json_t *params)
{
	if (json_object_get(params, "base_bdev_name"))
		return "base_bdev_name";
	return json_object_get(params, "base_name") ? "base_name" : "base_bdev";
}

static const char *base_of(const json_t *params)
{
	return param_string(params, base_param(params));
}

static const char *needs_base(const json_t *saved)
{
	return base_of(saved) && object_providing(base_of(saved), NULL) ? base_of(saved) : NULL;
}

static const char *name_in_key(const struct call *call)
{
	return strchr(call->key, '\t') + 1;
}

/* Waiting for a base */

static struct waiter *find_waiter(const char *key)
{
	list_for_each(struct waiter, waiter, &waiters, link) {
		if (strcmp(waiter->key, key) == 0)
			return waiter;
	}
	return NULL;
}

static void free_waiter(struct waiter *waiter)
{
	list_remove_if_linked(&waiter->link);
	json_decref(waiter->params);
	free(waiter);
}

static void base_arrived(struct bdev *base)
{
	struct list due;
	struct error error;

	/* Each creation comes back here, and may take other waiters. */
	list_init(&due);
	list_for_each_safe(struct waiter, waiter, &waiters, link) {
		if (bdev_find(base_of(waiter->params)) != base)
			continue;
		list_remove(&waiter->link);
		list_append(&due, &waiter->link);
	}
	for (struct waiter *waiter; (waiter = list_pop(&due, struct waiter, link));) {
		/* It is forgotten when a base that itself only waits is deleted. */
		if (object_find(waiter->key) && waiter->kind->create(base, waiter->params, &error) < 0)
			log_error("cannot make what waited for bdev '%s': %s", base->name, error.message);
		free_waiter(waiter);
	}
}

static int wait_for_base(struct call *call, const struct layer_kind *kind)
{
	struct waiter *waiter = calloc(1, sizeof(*waiter));

	if (!waiter)
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	waiter->kind = kind;
	waiter->params = json_incref(call->params);
	text_copy(waiter->key, sizeof(waiter->key), call->key);
	list_append(&waiters, &waiter->link);
	bdev_watch_arrivals(base_arrived);
	log_warning("%s waits for bdev '%s', which does not exist yet", call->method->name,
		    base_of(call->params));
	return 0;
}

static void stop_waiting(const char *key)
{
	struct waiter *waiter = find_waiter(key);

	if (waiter)
		free_waiter(waiter);
}

/* What the three share */

static int check_layer(struct call *call)
{
	char name[OBJECT_NAME_SIZE];
	struct uuid uuid;

	if (call->exists && find_waiter(call->key))
		return error_set(&call->error, -EEXIST, "%s already waits for its base",
				 key_describe(call->key, name));
	if (strncmp(call->key, "bdev\t", strlen("bdev\t")) == 0) {
		if (bdev_check_name(name_in_key(call), &call->error) < 0)
			return call->error.code;
		if (strcmp(name_in_key(call), base_of(call->params)) == 0)
			return error_set(&call->error, -EINVAL, "bdev '%s' cannot be its own base",
					 name_in_key(call));
	}
	return param_uuid(call->params, "uuid", &uuid, &call->error);
}

static int create_layer(struct call *call)
{
	const struct layer_kind *kind = container_of(call->handler->kind, struct layer_kind, kind);
	struct bdev *base = bdev_find(base_of(call->params));

	stop_waiting(call->key);
	return base ? kind->create(base, call->params, &call->error) : wait_for_base(call, kind);
}

static struct bdev *find_of_module(const char *name, const char *module)
{
	struct bdev *bdev = bdev_find(name);

	return bdev && strcmp(bdev_module_name(bdev), module) == 0 ? bdev : NULL;
}

static int destroy_layer(struct call *call, const char *module)
{
	struct bdev *bdev = find_of_module(name_in_key(call), module);

	stop_waiting(call->key);
	if (!bdev)
		return 0;
	bdev_delete(bdev, call_done, call);
	return CALL_LATER;
}

/* delay */

static int identify_delay(struct call *call)
{
	if (call->handler->effect == EFFECT_CHANGE)
		return call_set_key(call, "bdev\t%s", param_resolve_bdev(call->params, "delay_bdev_name"));
	if (call->handler->effect == EFFECT_CREATE)
		param_resolve_bdev(call->params, "base_bdev_name");
	return bdevs_identify(call);
}

static int make_delay(struct bdev *base, const json_t *params, struct error *error)
{
	struct bdev_delay_options options = { .name = param_string(params, "name"), .base_name = base->name };
	struct bdev *bdev;

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		options.microseconds[latency] = (uint64_t)param_number(params, latency_params[latency], 0);
	if (param_uuid(params, "uuid", &options.uuid, error) < 0)
		return error->code;
	return bdev_delay_create(&options, &bdev, error);
}

static int create_delay(struct call *call)
{
	call_return(call, json_string(param_string(call->params, "name")));
	return create_layer(call);
}

static int destroy_delay(struct call *call)
{
	return destroy_layer(call, "delay");
}

static enum bdev_delay_latency latency_of(const struct call *call)
{
	const char *type = param_string(call->params, "latency_type");
	enum bdev_delay_latency latency = 0;

	while (latency < BDEV_DELAY_P99_WRITE && strncmp(latency_params[latency], type, strlen(type)) != 0)
		latency++;
	return latency;
}

static int check_latency(struct call *call)
{
	json_object_set(call->saved, latency_params[latency_of(call)],
			json_object_get(call->params, "latency_us"));
	return 0;
}

static int update_latency(struct call *call)
{
	struct bdev *bdev = find_of_module(name_in_key(call), "delay");
	struct waiter *waiter = find_waiter(call->key);

	if (bdev)
		bdev_delay_set_latency(bdev, latency_of(call),
				       (uint64_t)param_number(call->params, "latency_us", 0));
	if (waiter) {
		json_decref(waiter->params);
		waiter->params = json_incref(call->saved);
	}
	return 0;
}

/* error */

static int identify_error(struct call *call)
{
	if (call->handler->effect != EFFECT_CREATE)
		return bdevs_identify(call);
	return call_set_key(call, "bdev\tEE_%s", param_resolve_bdev(call->params, "base_name"));
}

static int make_error(struct bdev *base, const json_t *params, struct error *error)
{
	struct uuid uuid = { 0 };
	struct bdev *bdev;

	if (param_uuid(params, "uuid", &uuid, error) < 0)
		return error->code;
	return bdev_error_create(base->name, &uuid, &bdev, error);
}

static int destroy_error(struct call *call)
{
	return destroy_layer(call, "error");
}

static struct bdev *lookup_error_bdev(struct call *call)
{
	const char *name = param_string(call->params, "name");
	struct bdev *bdev = find_of_module(name, "error");

	if (!bdev)
		error_format(&call->error, -ENODEV,
			     "there is no error bdev '%s'; bdev_error_create makes one", name);
	return bdev;
}

static int read_fault(const json_t *params, struct bdev_fault *fault, struct error *error)
{
	const char *kind = param_string(params, "error_type");

	*fault = (struct bdev_fault){
		.kind = BDEV_FAULT_STATUS,
		.count = (uint32_t)param_number(params, "num", 1),
		.queue_depth = (uint64_t)param_number(params, "queue_depth", 0),
		.status = NVME_STATUS_INTERNAL_ERROR,
		.corrupt_offset = (uint64_t)param_number(params, "corrupt_offset", 0),
		.corrupt_value = (uint8_t)param_number(params, "corrupt_value", 0),
	};
	if (strcmp(kind, "nvme_failure") == 0)
		fault->status = param_number(params, "nvme_sct", 0) << 8 | param_number(params, "nvme_sc", 0);
	else if (strcmp(kind, "pending") == 0)
		fault->kind = BDEV_FAULT_PENDING;
	else if (strcmp(kind, "corrupt_data") == 0)
		fault->kind = BDEV_FAULT_CORRUPT;
	else if (strcmp(kind, "nomem") == 0)
		fault->kind = BDEV_FAULT_BUSY;

	if (fault->status == NVME_STATUS_SUCCESS)
		return error_set(error, -EINVAL,
				 "nvme_failure needs an nvme_sct or an nvme_sc that is not 0");
	if (fault->kind == BDEV_FAULT_CORRUPT && fault->corrupt_value == 0)
		return error_set(error, -EINVAL, "corrupt_data needs a corrupt_value that is not 0");
	return 0;
}

static int inject_error(struct call *call)
{
	static const char *const names[BDEV_IO_TYPES] = { [BDEV_IO_READ] = "read",
							  [BDEV_IO_WRITE] = "write",
							  [BDEV_IO_FLUSH] = "flush",
							  [BDEV_IO_UNMAP] = "unmap" };
	const char *io_type = param_string(call->params, "io_type");
	struct bdev *bdev = lookup_error_bdev(call);
	uint32_t io_types = BDEV_IO_BIT(BDEV_IO_TYPES) - 1;
	struct bdev_fault fault = { .count = 0 };

	if (!bdev || (strcmp(io_type, "clear") != 0 && read_fault(call->params, &fault, &call->error) < 0))
		return call->error.code;
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (names[type] && strcmp(names[type], io_type) == 0)
			io_types = BDEV_IO_BIT(type);
	}
	bdev_error_inject(bdev, io_types, &fault);
	return 0;
}

static int resume_pending(struct call *call)
{
	struct bdev *bdev = lookup_error_bdev(call);

	if (!bdev)
		return call->error.code;
	bdev_error_resume(bdev);
	return 0;
}

/* split */

static int identify_split(struct call *call)
{
	return call_set_key(call, "split\t%s", param_resolve_bdev(call->params, "base_bdev"));
}

static bool split_provides(const json_t *saved, const char *name)
{
	const char *base = base_of(saved);
	size_t length = base ? strlen(base) : 0;
	uint64_t index;

	return base && strncmp(name, base, length) == 0 && name[length] == 'p' &&
	       text_to_number(name + length + 1, UINT32_MAX, &index) &&
	       (int64_t)index < param_number(saved, "split_count", 0);
}

static int make_split(struct bdev *base, const json_t *params, struct error *error)
{
	uint64_t bytes = (uint64_t)param_number(params, "split_size_mb", 0) * MIB;
	uint64_t blocks = (uint64_t)param_number(params, "split_size_blocks", 0);

	if (bytes && blocks)
		return error_set(error, -EINVAL, "give split_size_mb or split_size_blocks, not both");
	return bdev_split_create(base, (uint32_t)param_number(params, "split_count", 0),
				 blocks ? blocks : bytes / base->block_size, error);
}

/* The parts must stay where they are, and as many, when the base has grown by the next start. */
static void pin_parts(json_t *params, const struct bdev *part, size_t count)
{
	uint64_t bytes = part->block_count * part->block_size;

	json_object_del(params, "split_size_mb");
	json_object_del(params, "split_size_blocks");
	put_number(params, "split_count", count);
	if (bytes % MIB == 0)
		put_number(params, "split_size_mb", bytes / MIB);
	else
		put_number(params, "split_size_blocks", part->block_count);
}

static void split_undone(void *context, const struct error *error)
{
	struct call *call = context;

	call_done(call, &call->error);
}

static int create_split(struct call *call)
{
	const struct bdev *base = bdev_find(base_of(call->params));
	bool was_free = base && !base->claim;
	const struct bdev *first = NULL;

	if (create_layer(call) < 0) {
		if (!was_free || !base->claim)
			return call->error.code;
		/* The parts that were made hold the base until they are gone, and the next call may want it.
		 */
		bdev_base_await_release(base, split_undone, call);
		return CALL_LATER;
	}
	call_return(call, json_array());
	if (base)
		first = bdev_split_next_part(base, NULL);
	for (const struct bdev *part = first; part; part = bdev_split_next_part(base, part))
		json_array_append_new(call->result, json_string(part->name));
	if (first)
		pin_parts(call->params, first, json_array_size(call->result));
	return 0;
}

static int destroy_split(struct call *call)
{
	struct bdev *base = bdev_find(name_in_key(call));

	stop_waiting(call->key);
	if (!base || !bdev_split_next_part(base, NULL))
		return 0;
	return call_later(bdev_split_delete(base, call_done, call, &call->error));
}

json_t *layer_bdevs_describe(const struct bdev *bdev)
{
	const struct bdev_layer *layer = bdev_layer_of(bdev);

	if (!layer)
		return NULL;

	const char *base = bdev_layer_base(layer)->name;

	if (layer->is_window)
		return json_pack("{s:{s:s, s:I}}", "split", "base_bdev", base, "offset_blocks",
				 (json_int_t)layer->first_block);
	if (strcmp(bdev_module_name(bdev), "error") == 0)
		return json_pack("{s:{s:s}}", "error_disk", "base_bdev", base);

	json_t *delay = json_pack("{s:s, s:s}", "name", bdev->name, "base_bdev_name", base);

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		put_number(delay, latency_params[latency], bdev_delay_get_latency(bdev, latency));
	return json_pack("{s:o}", "delay", delay);
}

static const struct layer_kind delay_kind = {
	{ "bdev", STAGE_BDEV, .identify = identify_delay, .destroy = destroy_delay,
	  .needs_bdev = needs_base },
	make_delay,
};

static const struct layer_kind error_kind = {
	{ "bdev", STAGE_BDEV, .identify = identify_error, .destroy = destroy_error,
	  .needs_bdev = needs_base },
	make_error,
};

static const struct layer_kind split_kind = {
	{ "bdev", STAGE_BDEV, .identify = identify_split, .destroy = destroy_split, .needs_bdev = needs_base,
	  .provides_bdev = split_provides },
	make_split,
};

#define CREATES(layer, function) \
	EFFECT_CREATE, &(layer).kind, .check = check_layer, .run = (function), .rehearse = (function)

const struct handler layer_bdev_handlers[] = {
	{ "bdev_delay_create", CREATES(delay_kind, create_delay) },
	{ "bdev_delay_update_latency", EFFECT_CHANGE, &delay_kind.kind, .check = check_latency,
	  .run = update_latency },
	{ "bdev_delay_delete", EFFECT_DELETE, .kind = &delay_kind.kind },
	{ "bdev_error_create", CREATES(error_kind, create_layer) },
	{ "bdev_error_inject_error", .run = inject_error },
	{ "bdev_error_resume_pending", .run = resume_pending },
	{ "bdev_error_delete", EFFECT_DELETE, .kind = &error_kind.kind },
	{ "bdev_split_create", CREATES(split_kind, create_split) },
	{ "bdev_split_delete", EFFECT_DELETE, .kind = &split_kind.kind },
	{ 0 },
};
