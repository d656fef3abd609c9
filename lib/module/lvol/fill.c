/* A fill marks its subclusters as pending, writes the data, sets their bits and appends the record. */
#include "module/lvol/fill.h"

#include <errno.h>
#include <stdlib.h>

#include "module/lvol/log.h"
#include "module/lvol/lookup.h"
#include "module/lvol/space.h"
#include "util/crc32c.h"

#define MAX_UNSEALED_SUBCLUSTERS (256 * MIB / LVOL_SUBCLUSTER) /* A load may have to read them. */

struct lvol_fill {
	struct lvol_fill_request request;
	struct lvol_engine *engine;
	struct lvol_cluster *cluster;
	struct lvol_waiter waiter;
	struct iovec buffer;
	uint32_t checksum;
};

static void end_pending(struct lvol_fill *fill)
{
	struct lvol_engine *engine = fill->engine;
	struct lvol_pending *pending = fill->cluster->pending;

	pending->count -= bitmap_fill(pending->bits, fill->request.first, fill->request.count, false);
	if (pending->count == 0) {
		fill->cluster->pending = NULL;
		free(pending);
	}
	engine->unsealed_count--;
	engine->unsealed_subclusters -= fill->request.count;
	engine->has_progressed = true;
}

void lvol_fills_expire(struct lvol_engine *engine)
{
	list_for_each_safe(struct lvol_fill, fill, &engine->unsealed, waiter.link) {
		if (fill->waiter.sequence > engine->log.reached[LVOL_SEALED])
			break;
		list_remove(&fill->waiter.link);
		end_pending(fill);
		free(fill);
	}
}

void lvol_fills_destroy(struct lvol_engine *engine)
{
	for (struct lvol_fill *fill; (fill = list_pop(&engine->unsealed, struct lvol_fill, waiter.link));)
		free(fill);
}

static void abandon(struct lvol_fill *fill)
{
	end_pending(fill);
	lvol_space_trim(fill->engine, fill->request.layer, fill->request.index);
	lvol_engine_kick(fill->engine);
	free(fill->buffer.iov_base);
	free(fill);
}

static void fail(struct lvol_fill *fill, enum nvme_status status)
{
	struct lvol_fill_request request = fill->request;

	abandon(fill);
	request.done(request.context, status);
}

/* Whether this part of the limits on unsealed data is reached. */
static bool has_unsealed(const struct lvol_engine *engine, unsigned int divisor)
{
	return engine->has_write_cache &&
	       (engine->unsealed_count >= engine->metadata.geometry.max_unsealed / divisor ||
		engine->unsealed_subclusters >= MAX_UNSEALED_SUBCLUSTERS / divisor);
}

static void publish(struct lvol_waiter *waiter, int result)
{
	struct lvol_fill *fill = container_of(waiter, struct lvol_fill, waiter);
	const struct lvol_fill_request *request = &fill->request;
	struct lvol_engine *engine = fill->engine;

	result = result ?: lvol_log_reserve(engine, LVOL_RANGE_RECORD_SIZE);
	if (result == -EAGAIN) {
		lvol_engine_block(engine, waiter, publish);
		return;
	}
	if (result < 0) {
		fail(fill, bdev_status_from_errno(result, BDEV_IO_WRITE));
		return;
	}

	struct lvol_range_record record =
		lvol_range_record(LVOL_RECORD_SET_DATA, request->layer, request->index,
				  fill->cluster->physical, request->first, request->count);

	record.head.flags = engine->has_write_cache ? LVOL_RECORD_HAS_CHECKSUM : 0;
	record.head.data_checksum = to_le32(fill->checksum);
	lvol_log_append(engine, &record.head);
	fill->cluster->data_count += bitmap_fill(fill->cluster->data, request->first, request->count, true);
	waiter->sequence = engine->log.last_record;
	list_append(&engine->unsealed, &waiter->link);
	if (has_unsealed(engine, 4))
		lvol_log_hurry(engine, LVOL_SEALED);
	/* Whoever waits for these subclusters can ask for their seal now. */
	lvol_engine_progress(engine);
	request->done(request->context, NVME_STATUS_SUCCESS);
}

static void written(void *context, enum nvme_status status)
{
	struct lvol_fill *fill = context;

	free(fill->buffer.iov_base);
	fill->buffer.iov_base = NULL;
	if (status == NVME_STATUS_SUCCESS)
		publish(&fill->waiter, 0);
	else
		fail(fill, status);
}

static int write_data(struct lvol_fill *fill, struct iov_cursor data)
{
	struct lvol_engine *engine = fill->engine;
	struct lvol_io io = { .type = BDEV_IO_WRITE,
			      .offset = (uint64_t)fill->cluster->physical * engine->metadata.cluster_size +
					(uint64_t)fill->request.first * LVOL_SUBCLUSTER,
			      .length = (uint64_t)fill->request.count * LVOL_SUBCLUSTER,
			      .data = data,
			      .done = written,
			      .context = fill };

	for (size_t left = engine->has_write_cache ? io.length : 0; left > 0;) {
		struct iovec piece = iov_next(&data, left);

		fill->checksum = crc32c(fill->checksum, piece.iov_base, piece.iov_len);
		left -= piece.iov_len;
	}
	return lvol_disk_submit(&engine->base, engine->home, &io);
}

static int write_buffer(struct lvol_fill *fill)
{
	struct lvol_fill_request *request = &fill->request;

	iov_gather(&request->data, (char *)fill->buffer.iov_base + request->data_offset,
		   request->data_length);
	return write_data(fill, (struct iov_cursor){ &fill->buffer, 0 });
}

static void was_read(void *context, enum nvme_status status)
{
	struct lvol_fill *fill = context;

	if (status == NVME_STATUS_SUCCESS)
		status = bdev_status_from_errno(write_buffer(fill), BDEV_IO_WRITE);
	if (status != NVME_STATUS_SUCCESS)
		fail(fill, status);
}

static int read_present(struct lvol_fill *fill)
{
	const struct lvol_fill_request *request = &fill->request;
	struct lvol_engine *engine = fill->engine;
	size_t length = (size_t)request->count * LVOL_SUBCLUSTER;
	struct lvol_extent extent;

	fill->buffer = (struct iovec){ aligned_alloc(LVOL_SUBCLUSTER, length), length };
	if (!fill->buffer.iov_base)
		return -ENOMEM;
	lvol_lookup(&engine->metadata, request->layer,
		    (uint64_t)request->index * engine->metadata.cluster_size +
			    (uint64_t)request->first * LVOL_SUBCLUSTER,
		    length, &extent);
	assert(extent.length == length);
	if (extent.source == LVOL_SOURCE_ZEROS) {
		memset(fill->buffer.iov_base, 0, length);
		return write_buffer(fill);
	}
	return lvol_disk_submit(extent.source == LVOL_SOURCE_BASE ? &engine->base : extent.layer->external,
				engine->home,
				&(struct lvol_io){ .type = BDEV_IO_READ,
						   .offset = extent.offset,
						   .length = length,
						   .data = { &fill->buffer, 0 },
						   .done = was_read,
						   .context = fill });
}

static int begin_pending(struct lvol_fill *fill)
{
	const struct lvol_fill_request *request = &fill->request;
	struct lvol_engine *engine = fill->engine;
	struct lvol_cluster *cluster = lvol_cluster_add(&engine->metadata, request->layer, request->index);
	int result = cluster ? lvol_space_allocate(engine, request->layer, cluster) : -ENOMEM;

	if (result == 0 && !cluster->pending)
		cluster->pending = calloc(1, sizeof(struct lvol_pending) +
						     bitmap_size(engine->metadata.geometry.subclusters));
	if (result < 0 || !cluster->pending) {
		/* An empty cluster may wait for the next try, whereas retiring it would count as progress. */
		if (result != -EAGAIN)
			lvol_space_trim(engine, request->layer, request->index);
		return result < 0 ? result : -ENOMEM;
	}
	cluster->pending->count += bitmap_fill(cluster->pending->bits, request->first, request->count, true);
	engine->unsealed_count++;
	engine->unsealed_subclusters += request->count;
	fill->cluster = cluster;
	return 0;
}

int lvol_fill(struct lvol_engine *engine, const struct lvol_fill_request *request)
{
	if (has_unsealed(engine, 1)) {
		lvol_log_hurry(engine, LVOL_SEALED);
		return -EAGAIN;
	}

	struct lvol_fill *fill = malloc(sizeof(*fill));

	if (!fill)
		return -ENOMEM;
	*fill = (struct lvol_fill){ .request = *request, .engine = engine };

	int result = begin_pending(fill);

	if (result < 0) {
		free(fill);
		return result;
	}
	result = request->data_length == request->count * LVOL_SUBCLUSTER ? write_data(fill, request->data)
									  : read_present(fill);
	if (result < 0)
		abandon(fill);
	return result;
}

/* Discarding */

static bool has_something_below(const struct lvol_layer *layer, uint32_t index)
{
	while (index < layer->overlap && (layer = layer->parent)) {
		if (layer->external || lvol_map_get(&layer->map, index))
			return true;
	}
	return false;
}

static int mark_zeros(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index, uint32_t first,
		      uint32_t count)
{
	struct lvol_metadata *metadata = &engine->metadata;
	struct lvol_cluster *cluster = lvol_cluster_add(metadata, layer, index);
	uint32_t marked = count;

	if (!cluster)
		return -ENOMEM;
	if (lvol_zeros_run(cluster, first, &marked) && marked == count)
		return 0;
	if (!cluster->zeros &&
	    metadata->metadata_bytes + metadata->geometry.bitmap_bytes > metadata->geometry.metadata_limit)
		return -ENOSPC;

	int result = lvol_cluster_set_zeros(metadata, layer, cluster, first, count);

	if (result == 0)
		lvol_log_append_range(engine, LVOL_RECORD_SET_ZEROS, layer, index, first, count);
	return result;
}

int lvol_discard(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index, uint32_t first,
		 uint32_t count, bool *had_data)
{
	bool hides_something = has_something_below(layer, index);

	if (!hides_something && !lvol_map_get(&layer->map, index))
		return 0;

	int result = lvol_log_reserve(engine, 2 * LVOL_RANGE_RECORD_SIZE);

	if (result < 0)
		return result;
	if (hides_something)
		result = mark_zeros(engine, layer, index, first, count);

	struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);
	uint32_t cleared = result == 0 ? bitmap_fill(cluster->data, first, count, false) : 0;

	if (cleared > 0) {
		cluster->data_count -= cleared;
		*had_data = true;
		lvol_log_append_range(engine, LVOL_RECORD_CLEAR_DATA, layer, index, first, count);
	}
	if (!hides_something && cluster->zeros && cluster->data_count == 0 && !cluster->pending) {
		lvol_log_append_range(engine, LVOL_RECORD_DELETE_CLUSTER, layer, index, 0, 1);
		lvol_space_retire_cluster(engine, layer, index);
	}
	lvol_space_trim(engine, layer, index);
	return result;
}
