/* The request is cut into runs of subclusters that are alike. They are started in order, and end in any. */
#include "module/lvol/write.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "module/lvol/fill.h"
#include "module/lvol/log.h"
#include "module/lvol/lookup.h"
#include "module/lvol/space.h"
#include "util/log.h"

struct request {
	struct lvol_engine *engine;
	struct lvol_layer *layer;
	struct bdev_io *io;
	struct reactor *origin;
	void (*done)(void *io, enum nvme_status status);
	struct message message;
	struct lvol_waiter waiter;

	struct iov_cursor data; /* Without a vector it writes zeros. */
	uint64_t offset;
	uint64_t end;
	unsigned int runs; /* In flight, and one until all are started. */
	bool needs_log;
	bool has_discarded;
	enum nvme_status status;
};

static void report(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	request->done(request->io, request->status);
	free(request);
}

static void finish(struct lvol_waiter *waiter, int result)
{
	struct request *request = container_of(waiter, struct request, waiter);

	if (result < 0)
		request->status = bdev_status_from_errno(result, BDEV_IO_WRITE);
	if (request->has_discarded) {
		/* An overwrite that found the old bits must not land after the next first write. */
		request->has_discarded = false;
		lvol_space_drain(request->engine, waiter, finish);
	} else if (request->origin == request->engine->home) {
		report(&request->message);
	} else {
		reactor_send(request->origin, &request->message, report);
	}
}

static void run_done(void *context, enum nvme_status status)
{
	struct request *request = context;
	struct lvol_engine *engine = request->engine;

	if (status != NVME_STATUS_SUCCESS)
		request->status = status;
	if (--request->runs > 0)
		return;
	if (request->needs_log && request->status == NVME_STATUS_SUCCESS)
		lvol_log_wait(engine, LVOL_WRITTEN, engine->log.last_record, &request->waiter, finish);
	else
		finish(&request->waiter, 0);
}

/* `length` bytes, which are not pending. If they have no data yet, they are whole subclusters or part of one.
 */
static int write_run(struct request *request, uint32_t index, uint32_t start, uint32_t length, bool has_data)
{
	static const struct iovec zeros = { (void *)bdev_zeros, LVOL_SUBCLUSTER };
	struct iov_cursor data = request->data.iov ? request->data : (struct iov_cursor){ &zeros, 0 };
	struct lvol_engine *engine = request->engine;
	struct lvol_extent extent;
	int result;

	lvol_lookup(&engine->metadata, request->layer, request->offset, 1, &extent);
	if (!request->data.iov && extent.source == LVOL_SOURCE_ZEROS)
		return 0;
	if (has_data)
		result = lvol_disk_submit(&engine->base, engine->home,
					  &(struct lvol_io){ .type = BDEV_IO_WRITE,
							     .offset = extent.offset,
							     .length = length,
							     .data = data,
							     .done = run_done,
							     .context = request });
	else
		result = lvol_fill(
			engine, &(struct lvol_fill_request){ .layer = request->layer,
							     .index = index,
							     .first = start / LVOL_SUBCLUSTER,
							     .count = DIV_ROUND_UP(length, LVOL_SUBCLUSTER),
							     .data = data,
							     .data_offset = start % LVOL_SUBCLUSTER,
							     .data_length = length,
							     .done = run_done,
							     .context = request });
	request->runs += result == 0;
	request->needs_log |= !has_data;
	return result;
}

static int start_run(struct request *request)
{
	struct lvol_engine *engine = request->engine;
	uint32_t cluster_size = engine->metadata.cluster_size;
	uint32_t index = (uint32_t)(request->offset / cluster_size);
	uint32_t start = (uint32_t)(request->offset % cluster_size);
	uint32_t length = (uint32_t)MIN(request->end - request->offset, cluster_size - start);
	uint32_t first = start / LVOL_SUBCLUSTER;
	bool is_partial = start % LVOL_SUBCLUSTER != 0 || length < LVOL_SUBCLUSTER;
	uint32_t count = is_partial ? 1 : length / LVOL_SUBCLUSTER;
	const struct lvol_cluster *cluster = lvol_map_get(&request->layer->map, index);
	bool discards = !request->data.iov && !is_partial;

	if (index >= request->layer->description.size)
		return -ERANGE;
	if (lvol_pending_run(cluster, first, &count)) {
		if (bitmap_test(cluster->data, first))
			lvol_log_hurry(engine, LVOL_SEALED);
		return -EAGAIN;
	}

	bool has_data = !discards && cluster && bitmap_run(cluster->data, first, &count);

	length = MIN(length, (first + count) * LVOL_SUBCLUSTER - start);

	int result =
		discards ? lvol_discard(engine, request->layer, index, first, count, &request->has_discarded)
			 : write_run(request, index, start, length, has_data);

	if (result == 0) {
		request->offset += length;
		request->data.offset += length;
	}
	return result;
}

static void start_runs(struct lvol_waiter *waiter, int result)
{
	struct request *request = container_of(waiter, struct request, waiter);
	struct lvol_engine *engine = request->engine;

	while (result == 0 && request->offset < request->end)
		result = start_run(request);
	if (result == -EAGAIN) {
		lvol_engine_block(engine, waiter, start_runs);
		return;
	}
	if (result == -ENOSPC) {
		engine->refused_writes++;
		log_limited(LOG_LEVEL_ERROR,
			    "volume store '%s' is full, so a write to '%s' has failed; delete a volume, or "
			    "grow the store",
			    engine->metadata.superblock.name, request->layer->description.name);
	}
	run_done(request, bdev_status_from_errno(result, BDEV_IO_WRITE));
}

static void arrive(struct message *message)
{
	start_runs(&container_of(message, struct request, message)->waiter, 0);
}

void lvol_write(struct lvol_engine *engine, struct lvol_layer *layer, struct bdev_io *io, uint64_t skipped,
		void (*done)(void *io, enum nvme_status status))
{
	struct request *request = malloc(sizeof(*request));

	if (!request) {
		done(io, bdev_status_from_errno(-ENOMEM, BDEV_IO_WRITE));
		return;
	}
	*request = (struct request){
		.engine = engine,
		.layer = layer,
		.io = io,
		.origin = io->channel->reactor,
		.done = done,
		.data = { io->type == BDEV_IO_WRITE ? io->iov : NULL, skipped },
		.offset = bdev_io_offset(io) + skipped,
		.end = bdev_io_offset(io) + bdev_io_length(io),
		.runs = 1,
		/* The zeros that it finds may come from a record that is not written yet. */
		.needs_log = io->type != BDEV_IO_WRITE,
	};
	if (request->origin == engine->home)
		arrive(&request->message);
	else
		reactor_send(engine->home, &request->message, arrive);
}
