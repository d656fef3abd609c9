/*
 * Both begin with a look at the bdev's first blocks. Then a thread of the load's own formats and reads the
 * store, so that neither a long log nor a hung base holds up anything else. The home reactor does that
 * thread's I/O.
 */
#include "module/lvol/load.h"

#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>

#include "bdev/origin.h"
#include "bdev/stack.h"
#include "module/lvol/plan.h"
#include "module/lvol/volume.h"
#include "util/log.h"
#include "util/text.h"

#define PROBE_SIZE (LVOL_SUPERBLOCK_STRIDE + LVOL_PAGE_SIZE)
#define BLANK_SIZE MIB /* As far as the signatures of btrfs, md, LVM and ZFS reach. */
#define MAX_CLEAR GIB
#define MAX_NESTING 16U

struct load;

struct transfer {
	struct load *load;
	struct lvol_transfer *request;
};

struct load {
	struct list link;
	struct bdev *base;
	struct lvol_store *store;
	struct error error;
	struct bdev_control_io probe;
	struct iovec header;

	/* For a creation. */
	lvol_created_fn *done;
	void *context;
	bool force;
	bool only_if_blank;
	struct lvol_superblock superblock;
	struct lvol_operation marking;
	atomic_bool is_cancelled;

	pthread_t thread;
	struct lvol_reader reader;
	struct message message;
	sem_t transferred;
	uint8_t type;
	struct transfer transfers[LVOL_MAX_TRANSFERS];
	size_t count;
	size_t in_flight;
	struct lvol_start start;
};

static struct list loads = LIST_INITIALIZER(loads);
static struct list unloaded = LIST_INITIALIZER(unloaded);

/* Stores that are not loaded */

const struct list *lvol_unloaded_stores(void)
{
	return &unloaded;
}

static void forget_unloaded(struct bdev *bdev)
{
	list_for_each_safe(struct lvol_unloaded, entry, &unloaded, link) {
		if (entry->base == bdev) {
			list_remove(&entry->link);
			free(entry);
		}
	}
}

static void note_unloaded(const struct bdev *bdev, const char *cause)
{
	static struct bdev_notifier notifier = { .removed = forget_unloaded };
	struct lvol_unloaded *entry = bdev_is_deleted(bdev) ? NULL : malloc(sizeof(*entry));

	log_error("the volume store on bdev '%s' is not loaded: %s", bdev->name, cause);
	if (!entry)
		return;
	entry->base = bdev;
	text_copy(entry->cause, sizeof(entry->cause), cause);
	list_append(&unloaded, &entry->link);
	bdev_register_notifier(&notifier);
}

/* The end */

static void finish(struct load *load, struct lvol_store *store)
{
	if (load->done)
		load->done(load->context, store, store ? NULL : &load->error);
	else if (load->error.code)
		note_unloaded(load->base, load->error.message);
	if (!load->done)
		bdev_examine_done(load->base);
	list_remove(&load->link);
	bdev_put(load->base);
	sem_destroy(&load->transferred);
	free(load->reader.replay.unsealed);
	free(load->header.iov_base);
	free(load);
}

static void abandoned(void *context, const struct error *error)
{
	finish(context, NULL);
}

static void fail(struct load *load)
{
	struct lvol_store *store = load->store;

	store->is_loading = false;
	store->closed = abandoned;
	store->closed_context = load;
	lvol_store_close(store);
}

static void opened(void *context, struct lvol_store *store)
{
	struct load *load = context;

	if (store->is_closing && load->done)
		error_format(&load->error, -ENODEV, "bdev '%s' is being deleted", load->base->name);
	if (!store->is_closing)
		log_notice("volume store '%s' on bdev '%s' is %s, with %zu volumes", store->name,
			   load->base->name, load->done ? "created" : "loaded", store->catalog.by_uuid.count);
	finish(load, store->is_closing ? NULL : store);
}

static void started(struct lvol_command *command)
{
	struct load *load = container_of(command, struct load, start.command);
	struct lvol_store *store = load->store;

	if (command->result < 0) {
		error_format_errno(&load->error, command->result, "cannot write to bdev '%s'",
				   load->base->name);
		fail(load);
		return;
	}
	store->is_loading = false;
	store->opened = opened;
	store->opened_context = load;
	lvol_store_kick(store);
}

static void thread_ended(struct message *message)
{
	struct load *load = container_of(message, struct load, message);
	struct lvol_store *store = load->store;

	pthread_join(load->thread, NULL);
	if (load->error.code || lvol_store_adopt(store, load->reader.replay.last_id, &load->error) < 0) {
		fail(load);
		return;
	}
	store->engine->metadata.superblock.storage_id = load->base->storage_id;
	load->start = (struct lvol_start){ .command.done = started, .reader = &load->reader };
	store->has_started = !load->base->read_only;
	if (store->has_started)
		lvol_engine_start(store->engine, &load->start);
	else
		started(&load->start.command);
}

/* The thread */

static void transfer_done(void *context, enum nvme_status status)
{
	struct transfer *transfer = context;

	transfer->request->has_failed = status != NVME_STATUS_SUCCESS;
	if (--transfer->load->in_flight == 0)
		sem_post(&transfer->load->transferred);
}

static void submit_transfers(struct message *message)
{
	struct load *load = container_of(message, struct load, message);
	struct lvol_engine *engine = load->store->engine;
	size_t count = load->in_flight = load->count;

	for (size_t i = 0; i < count; i++) {
		const struct lvol_transfer *request = load->transfers[i].request;
		struct iovec iov = { request->data, request->length };
		struct lvol_io io = { .type = load->type,
				      .offset = request->offset,
				      .length = request->length,
				      .data = { request->data ? &iov : NULL, 0 },
				      .done = transfer_done,
				      .context = &load->transfers[i] };

		if (lvol_disk_submit(&engine->base, engine->home, &io) < 0)
			transfer_done(io.context, NVME_STATUS_INTERNAL_ERROR);
	}
}

static void transfer(struct load *load, enum bdev_io_type type, struct lvol_transfer *requests, size_t count)
{
	load->type = (uint8_t)type;
	load->count = count;
	for (size_t i = 0; i < count; i++)
		load->transfers[i] = (struct transfer){ load, &requests[i] };
	reactor_send(load->store->engine->home, &load->message, submit_transfers);
	while (sem_wait(&load->transferred) < 0)
		continue;
}

static bool transfer_one(struct load *load, enum bdev_io_type type, void *data, uint64_t offset,
			 size_t length)
{
	struct lvol_transfer request = { data, offset, length, false };

	transfer(load, type, &request, 1);
	return !request.has_failed;
}

static void read_transfers(struct lvol_reader *reader, struct lvol_transfer *transfers, size_t count)
{
	transfer(container_of(reader, struct load, reader), BDEV_IO_READ, transfers, count);
}

static void repair(struct lvol_reader *reader, struct lvol_transfer *request)
{
	transfer(container_of(reader, struct load, reader), BDEV_IO_WRITE, request, 1);
}

static void report(struct lvol_reader *reader, const char *text)
{
	log_error("the volume store on bdev '%s': %s", container_of(reader, struct load, reader)->base->name,
		  text);
}

static bool flush(struct load *load)
{
	return transfer_one(load, BDEV_IO_FLUSH, NULL, 0, 0);
}

/* No volume shows the old bytes in any case, so a base that cannot unmap is left as it is. */
static bool clear_base(struct load *load)
{
	const struct lvol_superblock *superblock = &load->superblock;
	uint64_t end = (uint64_t)superblock->cluster_count * superblock->cluster_size;
	bool unmaps = superblock->clear_method == LVOL_CLEAR_UNMAP;

	for (uint64_t offset = 0; superblock->clear_method != LVOL_CLEAR_NONE && offset < end;
	     offset += MAX_CLEAR) {
		if (load->is_cancelled)
			return false;
		if (!transfer_one(load, unmaps ? BDEV_IO_UNMAP : BDEV_IO_WRITE_ZEROES, NULL, offset,
				  MIN(end - offset, MAX_CLEAR)))
			return unmaps;
	}
	return true;
}

/* An earlier store goes before its data does. */
static bool format(struct load *load)
{
	void *page = load->header.iov_base;

	lvol_superblock_encode(&load->superblock, page);
	return transfer_one(load, BDEV_IO_WRITE, (void *)bdev_zeros, 0, LVOL_HEADER_SIZE) && flush(load) &&
	       clear_base(load) &&
	       transfer_one(load, BDEV_IO_WRITE, page, LVOL_SUPERBLOCK_STRIDE, LVOL_PAGE_SIZE) &&
	       flush(load) && transfer_one(load, BDEV_IO_WRITE, page, 0, LVOL_PAGE_SIZE);
}

/* After a kill, what has been read may be only in the base's cache. */
static void *run_thread(void *context)
{
	struct load *load = context;
	struct error *error = &load->error;

	if (load->done && !format(load))
		error_format(error, -EIO, "cannot format bdev '%s': %s", load->base->name,
			     load->is_cancelled ? "the target is stopping" : "a write has failed");
	else if (lvol_read_store(&load->reader, &load->store->engine->metadata, error) == 0 &&
		 !load->base->read_only && !flush(load))
		error_format(error, -EIO, "cannot flush bdev '%s'", load->base->name);
	reactor_send(runtime_control(), &load->message, thread_ended);
	return NULL;
}

static void disk_opened(struct lvol_disk *disk, int result)
{
	list_for_each(struct load, load, &loads, link) {
		if (!load->store || &load->store->engine->base != disk)
			continue;
		load->reader = (struct lvol_reader){ .size = load->base->block_count * load->base->block_size,
						     .read = read_transfers,
						     .repair = load->base->read_only ? NULL : repair,
						     .report = report };
		result = result ?: -pthread_create(&load->thread, NULL, run_thread, load);
		if (result < 0) {
			error_format_errno(&load->error, result, "cannot open bdev '%s'", load->base->name);
			fail(load);
		}
		return;
	}
}

/* The beginning */

static int check_base(const struct bdev *base, struct error *error)
{
	if (base->block_size > LVOL_SUBCLUSTER)
		return error_set(error, -EINVAL,
				 "bdev '%s' has blocks of %u bytes, but a store needs at most %u", base->name,
				 base->block_size, LVOL_SUBCLUSTER);
	/* The log would go on mapping clusters whose new data is gone, and whose old bytes would show. */
	if (bdev_has_remote_cache(base))
		return error_set(
			error, -EINVAL,
			"bdev '%s' lies on a remote disk with write_cache, so it can lose writes unnoticed; "
			"attach that controller without write_cache",
			base->name);
	if (base->layers >= MAX_NESTING)
		return error_set(
			error, -E2BIG,
			"bdev '%s' lies on %u others, but a store's base may be stacked on at most %u",
			base->name, base->layers, MAX_NESTING - 1);
	return 0;
}

static struct load *new_load(struct bdev *base, size_t probe_size,
			     void (*probed)(struct bdev_control_io *probe))
{
	struct load *load = calloc(1, sizeof(*load));
	size_t length = ROUND_UP(probe_size, base->block_size);
	void *header = load ? aligned_alloc(LVOL_PAGE_SIZE, length) : NULL;

	if (!header) {
		free(load);
		return NULL;
	}
	load->base = base;
	load->header = (struct iovec){ header, length };
	load->probe.io = (struct bdev_io){ .type = BDEV_IO_READ,
					   .iov_count = 1,
					   .block_count = (uint32_t)(length / base->block_size),
					   .iov = &load->header };
	sem_init(&load->transferred, 0, 0);
	list_append(&loads, &load->link);
	bdev_get(base);
	bdev_submit_from_control(base, &load->probe, probed);
	return load;
}

/* A host can write any superblock, but does not know the storage's ID. */
static int check_origin(struct load *load)
{
	for (size_t offset = 0; offset < PROBE_SIZE; offset += LVOL_SUPERBLOCK_STRIDE) {
		const struct lvol_disk_superblock *copy =
			(const void *)((const char *)load->header.iov_base + offset);

		if (bdev_trusts_format(load->base, &copy->storage_id))
			return 0;
	}
	return error_set(
		&load->error, -EXDEV,
		"it was made on another disk, or by a host that has used this one; if it is yours, load it "
		"with bdev_examine");
}

static void examined(struct bdev_control_io *probe)
{
	struct load *load = container_of(probe, struct load, probe);
	enum lvol_signature found = LVOL_FOUND_NOTHING;

	if (probe->io.status == NVME_STATUS_SUCCESS)
		found = lvol_find_signature(load->header.iov_base, load->header.iov_len);
	else if (!bdev_is_deleted(load->base))
		log_warning("cannot look for a volume store on bdev '%s': %s", load->base->name,
			    nvme_status_name(probe->io.status));
	/* It may have been given to a host meanwhile. */
	if (!bdev_may_examine(load->base))
		found = LVOL_FOUND_NOTHING;
	if (found == LVOL_FOUND_SPDK_STORE)
		error_format(
			&load->error, -EPROTONOSUPPORT,
			"it is SPDK's, whose format Heddle does not read; copy its volumes out with SPDK");
	if (found == LVOL_FOUND_STORE && check_origin(load) == 0 && check_base(load->base, &load->error) == 0)
		load->store = lvol_store_new(load->base, &load->error);
	if (load->store)
		lvol_disk_open(&load->store->engine->base, disk_opened);
	else
		finish(load, NULL);
}

void lvol_examine(const struct bdev_examiner *examiner, struct bdev *bdev)
{
	forget_unloaded(bdev);
	if (bdev->is_blank || bdev->block_count * bdev->block_size < MIB) {
		bdev_examine_done(bdev);
	} else if (!new_load(bdev, PROBE_SIZE, examined)) {
		log_error("there is no memory to look for a volume store on bdev '%s'", bdev->name);
		bdev_examine_done(bdev);
	}
}

static bool is_blank(const struct iovec *header)
{
	const char *bytes = header->iov_base;

	return bytes[0] == 0 && memcmp(bytes, bytes + 1, header->iov_len - 1) == 0;
}

static int check_contents(struct load *load)
{
	if (load->force)
		return 0;
	if (load->probe.io.status != NVME_STATUS_SUCCESS)
		return error_set(&load->error, -EIO, "cannot read bdev '%s': %s", load->base->name,
				 nvme_status_name(load->probe.io.status));

	enum lvol_signature found = lvol_find_signature(load->header.iov_base, load->header.iov_len);

	if (found == LVOL_FOUND_NOTHING && (!load->only_if_blank || is_blank(&load->header)))
		return 0;
	return error_set(&load->error, -EEXIST, "bdev '%s' %s; give force to destroy that", load->base->name,
			 lvol_describe_signature(found));
}

static void marked(struct lvol_operation *operation, const struct error *error)
{
	struct load *load = container_of(operation, struct load, marking);

	if (error) {
		load->error = *error;
		fail(load);
	} else {
		lvol_disk_open(&load->store->engine->base, disk_opened);
	}
}

/* What is stacked on a volume, such as a part of it, is examined only if the volume may be. */
static const struct lvol_volume *volume_below(const struct bdev *bdev)
{
	while (bdev && !lvol_volume_of(bdev))
		bdev = bdev_base_count(bdev) == 1 ? bdev_base(bdev, 0) : NULL;
	return lvol_volume_of(bdev);
}

static void probed_for_creation(struct bdev_control_io *probe)
{
	struct load *load = container_of(probe, struct load, probe);
	const struct lvol_volume *volume = volume_below(load->base);

	if (check_contents(load) == 0 &&
	    lvol_store_check_name(NULL, load->superblock.name, &load->error) == 0)
		load->store = lvol_store_new(load->base, &load->error);
	if (!load->store) {
		finish(load, NULL);
		return;
	}
	forget_unloaded(load->base);
	lvol_store_set_name(load->store, load->superblock.name);
	load->marking.plan = lvol_plan_set_examined;
	load->marking.done = marked;
	load->marking.flag = true;
	if (volume) {
		load->marking.volume = volume->bdev.uuid;
		lvol_operation_submit(volume->store, &load->marking);
	} else {
		marked(&load->marking, NULL);
	}
}

static int describe_store(const struct bdev *base, const struct lvol_store_options *options,
			  struct lvol_superblock *superblock, struct error *error)
{
	uint64_t bytes = base->block_count * base->block_size;

	if (options->cluster_size == 0 || options->cluster_size % LVOL_SUBCLUSTER != 0 ||
	    options->cluster_size > LVOL_MAX_CLUSTER_SIZE)
		return error_set(error, -EINVAL,
				 "cluster_sz is %u, but must be a multiple of 4 KiB up to 1 GiB",
				 options->cluster_size);
	*superblock = (struct lvol_superblock){ .uuid = uuid_random(),
						.cluster_size = options->cluster_size,
						.block_size = base->block_size,
						.clear_method = (uint8_t)options->clear_method,
						.warning_percent = LVOL_DEFAULT_WARNING_PERCENT,
						.storage_id = base->storage_id,
						.start_sequence = 1 };
	text_copy(superblock->name, sizeof(superblock->name), options->name);
	if (lvol_superblock_grow(superblock, bytes))
		return 0;
	return error_set(error, -ENOSPC,
			 "bdev '%s' has %" PRIu64 " bytes, too few for the metadata and one cluster of %u",
			 base->name, bytes, options->cluster_size);
}

int lvol_store_create(struct bdev *base, const struct lvol_store_options *options, lvol_created_fn *done,
		      void *context, struct error *error)
{
	struct lvol_superblock superblock;

	if (lvol_store_check_name(NULL, options->name, error) < 0 || check_base(base, error) < 0 ||
	    bdev_check_unclaimed(base, error) < 0 || describe_store(base, options, &superblock, error) < 0)
		return error->code;
	if (base->skips_examine && !base->must_examine && !volume_below(base))
		return error_set(error, -EINVAL,
				 "bdev '%s' is never examined, so a store on it would not be found again; "
				 "create it with examine",
				 base->name);
	if (base->read_only)
		return error_set(error, -EROFS, "bdev '%s' is read-only", base->name);

	struct load *load =
		new_load(base, options->only_if_blank ? BLANK_SIZE : PROBE_SIZE, probed_for_creation);

	if (!load)
		return error_set_errno(error, -ENOMEM, "volume store '%s'", options->name);
	load->done = done;
	load->context = context;
	load->force = options->force;
	load->only_if_blank = options->only_if_blank;
	load->superblock = superblock;
	return 0;
}

void lvol_store_cancel_creations(void)
{
	list_for_each(struct load, load, &loads, link)
		load->is_cancelled = true;
}
