/* The I/Os of one round share no sector, but they do share subclusters and clusters, and come from both
 * reactors. */
#include "model.h"

#include <stdlib.h>

#define MAX_IOS 10

struct host_io {
	struct bdev_io io;
	struct iovec iov[2];
	struct bdev *bdev;
	struct reactor *reactor;
	struct message message;
	struct volume *volume;
	char *data;
	uint32_t ended;
	bool has_ended;
};

static void report(struct message *message)
{
	container_of(message, struct host_io, message)->has_ended = true;
	reactor_quit(runtime_control());
}

static void done(struct bdev_io *io)
{
	struct host_io *host_io = container_of(io, struct host_io, io);

	host_io->ended = crash_disk_now();
	bdev_channel_close(io->channel);
	reactor_send(runtime_control(), &host_io->message, report);
}

static void submit(struct message *message)
{
	struct host_io *host_io = container_of(message, struct host_io, message);
	struct bdev_channel *channel;

	if (bdev_channel_open(host_io->bdev, host_io->reactor, &channel) < 0 ||
	    bdev_submit(channel, &host_io->io) < 0)
		abort();
}

static void prepare(struct model *model, struct host_io *host_io, struct bdev *bdev, enum bdev_io_type type,
		    uint32_t first, uint32_t count)
{
	size_t length = (size_t)count * SECTOR;
	size_t cut = model_below(model, length);
	char *data = calloc(1, length + 1);

	assert_non_null(data);
	*host_io = (struct host_io){
		.io = { .type = type, .iov_count = 2, .block = first, .block_count = count, .done = done },
		.iov = { { data, cut }, { data + cut, length - cut } },
		.bdev = bdev,
		.reactor = runtime_reactor(model_below(model, runtime_reactor_count())),
		.data = data,
	};
	host_io->io.iov = host_io->iov;
}

static void run(struct host_io *ios, size_t count)
{
	for (size_t i = 0; i < count; i++)
		reactor_send(ios[i].reactor, &ios[i].message, submit);
	for (size_t i = 0; i < count; i++)
		rig_until(ios[i].has_ended);
}

/* A write that has failed may or may not have happened, and the read settles that. */
static void check_read(struct model *model, const struct host_io *read)
{
	for (uint32_t i = 0; i < read->io.block_count; i++) {
		uint32_t number = (uint32_t)read->io.block + i;
		struct sector *sector = &read->volume->sectors[number];
		uint32_t tag = sector_tag(read->data + (size_t)i * SECTOR, number);

		if (sector->count > 1 && sector_last(sector)->safe[CRASH_KILL] == NOT_YET &&
		    sector_last(sector)->tag != tag)
			sector->count--;
		if (read->io.status || sector_last(sector)->tag != tag)
			model_fail(model, "sector %u of %s reads as tag %u, not %u", number,
				   read->volume->name, tag, sector_last(sector)->tag);
	}
}

void model_read_back(struct model *model, struct volume *volume)
{
	struct host_io read;

	if (volume->size == 0)
		return;
	prepare(model, &read, model_bdev(volume), BDEV_IO_READ, 0, volume->size * model->cluster_sectors);
	read.volume = volume;
	run(&read, 1);
	check_read(model, &read);
	free(read.data);
}

void model_fill(struct model *model, struct bdev *bdev)
{
	struct host_io write;

	prepare(model, &write, bdev, BDEV_IO_WRITE, 0, (uint32_t)bdev->block_count);
	run(&write, 1);
	if (write.io.status)
		model_fail(model, "an empty store cannot be filled");
	free(write.data);
}

static bool has_sectors(const struct volume *volume)
{
	return volume->size > 0;
}

static bool is_writable(const struct volume *volume)
{
	return volume->size > 0 && !volume->is_read_only;
}

static bool is_in_the_way(const struct host_io *ios, size_t count, const struct volume *volume,
			  uint32_t first, uint32_t end)
{
	for (const struct host_io *other = ios; other < ios + count; other++) {
		if (other->volume == volume && other->io.block < end &&
		    first < other->io.block + other->io.block_count)
			return true;
	}
	for (uint32_t number = first; number < end; number++) {
		if (volume->sectors[number].count == MAX_VERSIONS)
			return true;
	}
	return false;
}

static void begin_write(struct model *model, struct host_io *write)
{
	uint32_t tag = write->io.type == BDEV_IO_WRITE ? model->next_tag++ : TAG_ZEROS;

	write->io.flags = model_below(model, 12) == 0 ? BDEV_IO_FUA : 0;
	write->volume->is_untouched = false;
	for (uint32_t i = 0; i < write->io.block_count; i++) {
		struct sector *sector = &write->volume->sectors[write->io.block + i];

		sector_stamp(write->data + (size_t)i * SECTOR, tag, (uint32_t)write->io.block + i);
		sector->versions[sector->count++] =
			(struct version){ tag, crash_disk_now(), { NOT_YET, NOT_YET } };
	}
}

static bool choose(struct model *model, struct host_io *ios, size_t count)
{
	static const enum bdev_io_type types[] = { BDEV_IO_WRITE,	 BDEV_IO_WRITE, BDEV_IO_WRITE,
						   BDEV_IO_WRITE,	 BDEV_IO_WRITE, BDEV_IO_UNMAP,
						   BDEV_IO_WRITE_ZEROES, BDEV_IO_READ,	BDEV_IO_READ };
	const uint32_t units[] = { 1, 8, 8, 8, model->cluster_sectors };
	enum bdev_io_type type = types[model_below(model, ARRAY_SIZE(types))];
	struct volume *volume = model_pick(model, type == BDEV_IO_READ ? has_sectors : is_writable);

	if (!volume)
		return false;

	uint32_t unit = units[model_below(model, ARRAY_SIZE(units))];
	uint32_t size = volume->size * model->cluster_sectors;
	uint32_t first = model_below(model, size / unit) * unit;
	uint32_t end = first + (1 + model_below(model, unit == 1 ? 20 : 3)) * unit;

	end = MIN(end, size);
	if (is_in_the_way(ios, count, volume, first, end))
		return false;
	prepare(model, &ios[count], model_bdev(volume), type, first, end - first);
	ios[count].volume = volume;
	if (type != BDEV_IO_READ)
		begin_write(model, &ios[count]);
	return true;
}

static void end_write(struct model *model, const struct host_io *write)
{
	bool is_durable = !model->has_cache || (write->io.flags & BDEV_IO_FUA);

	for (uint32_t i = 0; i < write->io.block_count; i++) {
		struct version *version = sector_last(&write->volume->sectors[write->io.block + i]);

		version->safe[CRASH_KILL] = write->ended;
		version->safe[CRASH_POWER] = is_durable ? write->ended : NOT_YET;
	}
}

static void flush(struct model *model, struct volume *volume)
{
	struct host_io flush;

	prepare(model, &flush, model_bdev(volume), BDEV_IO_FLUSH, 0, 0);
	run(&flush, 1);
	free(flush.data);
	for (struct sector *sector = volume->sectors; sector < volume->sectors + MAX_SECTORS; sector++) {
		for (struct version *version = sector->versions; version <= sector_last(sector); version++) {
			if (version->safe[CRASH_KILL] != NOT_YET)
				version->safe[CRASH_POWER] = MIN(version->safe[CRASH_POWER], flush.ended);
		}
	}
}

void model_do_io(struct model *model)
{
	struct host_io ios[MAX_IOS];
	size_t count = 0;

	for (uint32_t left = 1 + model_below(model, MAX_IOS); left > 0; left--)
		count += choose(model, ios, count);
	run(ios, count);
	for (struct host_io *io = ios; io < ios + count; io++) {
		if (io->io.type == BDEV_IO_READ)
			check_read(model, io);
		else if (io->io.status == NVME_STATUS_SUCCESS)
			end_write(model, io);
		else if (nvme_status_code(io->io.status) != NVME_STATUS_CAPACITY_EXCEEDED)
			model_fail(model, "a write has failed with %s", nvme_status_name(io->io.status));
		free(io->data);
	}
	for (struct host_io *io = ios; io < ios + count; io++) {
		model_counts.full_writes += io->io.status != NVME_STATUS_SUCCESS;
		if (io->io.status)
			model_read_back(model, io->volume);
	}
	if (count > 0 && model_below(model, 4) == 0)
		flush(model, ios[0].volume);
}
