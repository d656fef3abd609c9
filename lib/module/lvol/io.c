/* Reads, seeks, flushes and overwrites. Any other write goes to write.c. */
#include "module/lvol/io.h"

#include "bdev/module.h"
#include "module/lvol/lookup.h"
#include "module/lvol/write.h"

/* The I/O's `scratch` counts its children, and one for the loop that submits them. */
static void child_done(void *context, enum nvme_status status)
{
	struct bdev_io *io = context;

	if (unlikely(status != NVME_STATUS_SUCCESS))
		io->status = status;
	if (--io->scratch.number == 0)
		bdev_io_complete(io, io->status);
}

static void begin_children(struct bdev_io *io)
{
	io->status = NVME_STATUS_SUCCESS;
	io->scratch.number = 1;
}

static ALWAYS_INLINE void submit_child(struct lvol_disk *disk, struct bdev_io *io,
				       const struct lvol_extent *extent, struct iov_cursor data)
{
	struct lvol_io child = { .type = io->type,
				 .offset = extent->offset,
				 .length = extent->length,
				 .data = data,
				 .done = child_done,
				 .context = io };
	int result = lvol_disk_submit(disk, io->channel->reactor, &child);

	if (likely(result == 0))
		io->scratch.number++;
	else
		io->status = bdev_status_from_errno(result, io->type);
}

static ALWAYS_INLINE void look_up(const struct lvol_engine *engine, const struct lvol_layer *layer,
				  const struct bdev_io *io, uint64_t offset, uint64_t length,
				  struct lvol_extent *extent)
{
	lvol_lookup_cached(&engine->metadata,
			   &engine->shortcuts[(size_t)io->channel->reactor->index * LVOL_SHORTCUTS], layer,
			   offset, length, extent);
}

/* The extent is the first, as in submit_write(). */
static OUT_OF_LINE void submit_read(struct lvol_engine *engine, const struct lvol_layer *layer,
				    struct bdev_io *io, struct lvol_extent *extent)
{
	struct iov_cursor data = { io->iov, 0 };
	uint64_t offset = bdev_io_offset(io);
	uint64_t end = offset + bdev_io_length(io);

	begin_children(io);
	for (;;) {
		if (extent->source == LVOL_SOURCE_ZEROS) {
			iov_zero(&data, extent->length);
		} else {
			submit_child(extent->source == LVOL_SOURCE_BASE ? &engine->base
									: extent->layer->external,
				     io, extent, data);
			data.offset += extent->length;
		}
		offset += extent->length;
		if (offset == end)
			break;
		look_up(engine, layer, io, offset, end - offset, extent);
	}
	child_done(io, NVME_STATUS_SUCCESS);
}

/* A bit is set only while its cluster is pending, so that is looked at second. */
static bool is_overwritable(const struct lvol_layer *layer, const struct lvol_extent *extent)
{
	return extent->source == LVOL_SOURCE_BASE && extent->layer == layer &&
	       !atomic_load_explicit(&extent->cluster->pending, memory_order_acquire);
}

static OUT_OF_LINE void submit_write(struct lvol_engine *engine, struct lvol_layer *layer, struct bdev_io *io,
				     struct lvol_extent *extent)
{
	struct iov_cursor data = { io->iov, 0 };
	uint64_t offset = bdev_io_offset(io);
	uint64_t end = offset + bdev_io_length(io);

	begin_children(io);
	while (is_overwritable(layer, extent)) {
		submit_child(&engine->base, io, extent, data);
		data.offset += extent->length;
		offset += extent->length;
		if (offset == end) {
			child_done(io, NVME_STATUS_SUCCESS);
			return;
		}
		look_up(engine, layer, io, offset, end - offset, extent);
	}
	lvol_write(engine, layer, io, data.offset, child_done);
}

/* Most lie in one extent of the base, and are passed on as they are. */
static ALWAYS_INLINE void submit_transfer(struct lvol_engine *engine, struct lvol_layer *layer,
					  struct bdev_io *io)
{
	uint64_t length = bdev_io_length(io);
	bool is_read = io->type == BDEV_IO_READ;
	struct lvol_extent extent;

	look_up(engine, layer, io, bdev_io_offset(io), length, &extent);
	if (likely(extent.length == length &&
		   (is_read ? extent.source == LVOL_SOURCE_BASE : is_overwritable(layer, &extent))))
		lvol_disk_forward(&engine->base, io, extent.offset, length);
	else if (is_read)
		submit_read(engine, layer, io, &extent);
	else
		submit_write(engine, layer, io, &extent);
}

/* The records of completed writes are on the base, so its flush covers them too. */
static OUT_OF_LINE void submit_flush(struct lvol_engine *engine, struct bdev_io *io)
{
	begin_children(io);
	if (engine->has_write_cache)
		submit_child(&engine->base, io, &(struct lvol_extent){ 0 }, (struct iov_cursor){ 0 });
	child_done(io, NVME_STATUS_SUCCESS);
}

static OUT_OF_LINE void seek(const struct lvol_metadata *metadata, const struct lvol_layer *layer,
			     struct bdev_io *io)
{
	uint64_t offset = bdev_io_offset(io);
	uint64_t end = offset + bdev_io_length(io);
	bool wants_data = io->type == BDEV_IO_SEEK_DATA;
	struct lvol_extent extent;

	while (offset < end) {
		lvol_lookup(metadata, layer, offset, end - offset, &extent);
		if ((extent.source != LVOL_SOURCE_ZEROS) == wants_data)
			break;
		offset += extent.length;
		if (wants_data && offset % metadata->cluster_size == 0)
			offset = (uint64_t)metadata->cluster_size *
				 lvol_next_cluster(metadata, layer, NULL,
						   (uint32_t)(offset / metadata->cluster_size));
	}
	io->skipped_blocks =
		(uint32_t)((MIN(offset, end) - bdev_io_offset(io)) / io->channel->bdev->block_size);
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
}

void lvol_submit(struct lvol_engine *engine, struct lvol_layer *layer, struct bdev_io *io)
{
	if (likely(io->type == BDEV_IO_READ || io->type == BDEV_IO_WRITE)) {
		submit_transfer(engine, layer, io);
	} else if (io->type == BDEV_IO_FLUSH) {
		submit_flush(engine, io);
	} else if (BDEV_IO_BIT(io->type) & BDEV_SEEK_TYPES) {
		seek(&engine->metadata, layer, io);
	} else {
		begin_children(io);
		lvol_write(engine, layer, io, 0, child_done);
	}
}
