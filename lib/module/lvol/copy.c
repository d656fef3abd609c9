/* The ranges are counted first. Then they are fetched in batches, and the block layer's copier does each
 * batch. */
#include "module/lvol/copy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "bdev/copier.h"
#include "bdev/module.h"
#include "bdev/origin.h"
#include "module/lvol/overwrite.h"
#include "module/lvol/ranges.h"

#define BATCH_RANGES 16384
#define MAX_ENDED 1024 /* Results that nobody has asked for. */

struct copy {
	struct list link;
	struct lvol_copy_status status;
	struct lvol_copy_options options;
	struct bdev_claim claim;
	struct lvol_overwrite_check check;
	struct lvol_range_search search;
	struct bdev_copier *copier;
	bool should_stop;
	size_t next_range;
	uint64_t compared_until; /* A block: where the last batch of a comparison has ended. */
	uint64_t total_bytes;
	uint64_t passed_bytes; /* In the batches before this one. */
};

static struct list running = LIST_INITIALIZER(running);
static struct list ended = LIST_INITIALIZER(ended);
static size_t ended_count;
static bool keeps_results = true;

static void hold(struct lvol_volume *volume)
{
	if (!volume)
		return;
	volume->copies++;
	bdev_get(&volume->bdev);
}

static void let_go(struct lvol_volume *volume)
{
	if (!volume)
		return;
	volume->copies--;
	bdev_put(&volume->bdev);
}

static void forget(struct copy *copy)
{
	list_remove(&copy->link);
	ended_count--;
	free(copy);
}

static void release(struct copy *copy)
{
	let_go(copy->options.source);
	let_go(copy->options.base);
	bdev_release(&copy->claim);
	free(copy->search.ranges);
	list_remove(&copy->link);
}

static void end(struct copy *copy)
{
	copy->status.has_ended = true;
	release(copy);
	list_append(&ended, &copy->link);
	if (++ended_count > MAX_ENDED || !keeps_results)
		forget(list_first(&ended, struct copy, link));
}

/* An empty batch means that all is done. */
static void start_batch(struct copy *copy, const struct bdev_copier_options *options, bool is_empty)
{
	copy->next_range = 0;
	if (is_empty)
		copy->status.copied_clusters = copy->status.total_clusters;
	else if (copy->should_stop)
		error_format(&copy->status.error, -ENODEV, "one of its bdevs has been deleted");
	else if (bdev_copier_start(options, &copy->copier, &copy->status.error) == 0)
		return;
	end(copy);
}

static uint64_t next_range(void *context, uint64_t *block)
{
	struct copy *copy = context;
	uint32_t block_size = copy->options.source->bdev.block_size;

	for (; copy->next_range < copy->search.count; copy->next_range++) {
		const struct lvol_range *range = &copy->search.ranges[copy->next_range];
		uint64_t last = (range->offset + range->length) / block_size;

		if (*block < last) {
			*block = MAX(*block, range->offset / block_size);
			return last - *block;
		}
	}
	return 0;
}

static void progressed(void *context, const struct bdev_copier_progress *progress)
{
	struct copy *copy = context;
	unsigned __int128 bytes =
		copy->passed_bytes + progress->passed_blocks * copy->options.source->bdev.block_size;

	if (copy->total_bytes > 0)
		copy->status.copied_clusters = (uint64_t)(MIN(bytes, copy->total_bytes) *
							  copy->status.total_clusters / copy->total_bytes);
}

static void batch_copied(void *context, const struct bdev_copier_progress *progress,
			 const struct error *error)
{
	struct copy *copy = context;

	copy->copier = NULL;
	if (error) {
		copy->status.error = *error;
		end(copy);
		return;
	}
	progressed(copy, progress);
	copy->passed_bytes += copy->search.bytes;
	lvol_find_ranges(copy->options.source->engine, &copy->search);
}

static void batch_found(struct lvol_command *command)
{
	struct copy *copy = container_of(command, struct copy, search.command);
	struct bdev *source = &copy->options.source->bdev;
	/* A thin destination would not record deallocated zeros, and its later parent would show through. */
	enum bdev_copier_mode mode = copy->options.is_shallow ? BDEV_COPIER_ALLOCATE : BDEV_COPIER_COPY;
	struct bdev_copier_options options = { .source = source,
					       .destination = copy->options.destination,
					       .end = source->block_count,
					       .mode = mode,
					       .next_range = next_range,
					       .progressed = progressed,
					       .done = batch_copied,
					       .context = copy };

	start_batch(copy, &options, copy->search.count == 0);
}

/* Nothing is known of the destination, so the copier gets the holes too, and deallocates them there. */
static void copy_all(struct copy *copy)
{
	const struct bdev *source = &copy->options.source->bdev;
	uint64_t size = source->block_count * source->block_size;

	copy->search.ranges[0] = (struct lvol_range){ .length = size };
	copy->search.count = size > 0;
	copy->total_bytes = copy->search.bytes = copy->search.offset = size;
	batch_found(&copy->search.command);
}

/* Comparing */

/* All beyond the earlier snapshot's end counts as changed. */
static uint64_t needed_blocks(const struct lvol_copy_options *options)
{
	uint64_t count = options->source->bdev.block_count;

	return options->only_compares ? MIN(count, options->base->bdev.block_count) : count;
}

static uint64_t next_gap(void *context, uint64_t *block)
{
	struct copy *copy = context;
	uint32_t block_size = copy->options.source->bdev.block_size;
	uint64_t gap_end = copy->compared_until;

	for (; copy->next_range < copy->search.count; copy->next_range++) {
		const struct lvol_range *range = &copy->search.ranges[copy->next_range];

		if (*block < range->offset / block_size) {
			gap_end = MIN(gap_end, range->offset / block_size);
			break;
		}
		*block = MAX(*block, (range->offset + range->length) / block_size);
	}
	return gap_end - MIN(*block, gap_end);
}

static void window_compared(void *context, const struct bdev_copier_progress *progress)
{
	struct copy *copy = context;

	copy->status.copied_clusters =
		(uint64_t)((unsigned __int128)progress->position * copy->status.total_clusters /
			   needed_blocks(&copy->options));
	if (progress->different_blocks || progress->unreadable_blocks)
		bdev_copier_stop(copy->copier);
}

static void batch_compared(void *context, const struct bdev_copier_progress *progress,
			   const struct error *error)
{
	struct copy *copy = context;

	copy->copier = NULL;
	if (progress->different_blocks || progress->unreadable_blocks)
		error_format(&copy->status.error, -ESTALE, "the destination does not hold snapshot '%s'",
			     copy->options.base->bdev.alias ?: copy->options.base->bdev.name);
	else if (error)
		copy->status.error = *error;
	if (copy->status.error.code)
		end(copy);
	else
		lvol_find_ranges(copy->options.source->engine, &copy->search);
}

static void compare_batch(struct lvol_command *command)
{
	struct copy *copy = container_of(command, struct copy, search.command);
	struct bdev *source = &copy->options.source->bdev;
	struct bdev_copier_options options = { .source = source,
					       .destination = copy->options.destination,
					       .start = copy->compared_until,
					       .end = MIN(copy->search.offset / source->block_size,
							  needed_blocks(&copy->options)),
					       .mode = BDEV_COPIER_CHECK,
					       .next_range = next_gap,
					       .progressed = window_compared,
					       .done = batch_compared,
					       .context = copy };

	copy->compared_until = options.end;
	start_batch(copy, &options, options.start == options.end);
}

/* Starting and stopping */

static void counted(struct lvol_command *command)
{
	struct copy *copy = container_of(command, struct copy, search.command);

	copy->total_bytes = copy->search.bytes;
	copy->status.total_clusters = copy->search.clusters;
	copy->options.started(copy->options.context, copy->status.id, NULL);
	copy->search.offset = 0;
	copy->search.capacity = BATCH_RANGES;
	copy->search.ranges = malloc(BATCH_RANGES * sizeof(*copy->search.ranges));
	copy->search.command.done = copy->options.only_compares ? compare_batch : batch_found;
	if (copy->search.ranges && !copy->options.base && !copy->options.is_shallow) {
		copy_all(copy);
	} else if (copy->search.ranges) {
		lvol_find_ranges(copy->options.source->engine, &copy->search);
	} else {
		error_format_errno(&copy->status.error, -ENOMEM, "cannot list the ranges");
		end(copy);
	}
}

static void begin(struct copy *copy)
{
	static uint32_t last_id;
	const struct lvol_copy_options *options = &copy->options;

	if (!options->only_compares)
		bdev_note_host_data(options->destination);
	copy->status.id = ++last_id;
	copy->search = (struct lvol_range_search){ .command.done = counted,
						   .layer = options->source->layer,
						   .other = options->base ? options->base->layer : NULL,
						   .is_shallow = options->is_shallow };
	lvol_find_ranges(options->source->engine, &copy->search);
}

static void overwrite_checked(struct lvol_overwrite_check *check, const struct error *error)
{
	struct copy *copy = container_of(check, struct copy, check);

	if (!error && !copy->should_stop) {
		begin(copy);
		return;
	}
	if (copy->should_stop)
		error_format(&copy->status.error, -ENODEV, "a bdev of the copy has been deleted");
	release(copy);
	copy->options.started(copy->options.context, 0, copy->should_stop ? &copy->status.error : error);
	free(copy);
}

static void stop(struct copy *copy)
{
	copy->should_stop = true;
	if (copy->copier)
		bdev_copier_stop(copy->copier);
}

static void destination_changed(struct bdev_claim *claim, enum bdev_event event)
{
	if (event == BDEV_EVENT_REMOVED)
		stop(container_of(claim, struct copy, claim));
}

static void bdev_removed(struct bdev *bdev)
{
	const struct lvol_volume *volume = lvol_volume_of(bdev);

	list_for_each(struct copy, copy, &running, link) {
		if (volume && (volume == copy->options.source || volume == copy->options.base))
			stop(copy);
	}
}

static int check_destination(const struct lvol_copy_options *options, struct error *error)
{
	const struct bdev *source = &options->source->bdev;
	const struct bdev *destination = options->destination;

	if (options->only_compares && !options->base)
		return error_set(error, -EINVAL, "compare_only needs base_lvol_name");
	if (destination->read_only)
		return error_set(error, -EROFS, "bdev '%s' is read-only", destination->name);
	if (destination->block_size != source->block_size ||
	    destination->block_count < needed_blocks(options))
		return error_set(error, -EINVAL,
				 "bdev '%s' must have at least %" PRIu64 " blocks of %u bytes",
				 destination->name, needed_blocks(options), source->block_size);
	return 0;
}

int lvol_copy_start(const struct lvol_copy_options *options, struct error *error)
{
	static struct bdev_notifier notifier = { .removed = bdev_removed };

	if (check_destination(options, error) < 0)
		return error->code;

	struct copy *copy = calloc(1, sizeof(*copy));

	if (!copy)
		return error_set_errno(error, -ENOMEM, "cannot start the copy");
	copy->claim = (struct bdev_claim){ .owner = "a copy of a volume", .event = destination_changed };
	if (bdev_claim(options->destination, &copy->claim, error) < 0) {
		free(copy);
		return error->code;
	}
	keeps_results = true;
	copy->options = *options;
	hold(options->source);
	hold(options->base);
	list_append(&running, &copy->link);
	bdev_register_notifier(&notifier);
	copy->check = (struct lvol_overwrite_check){ .destination = options->destination,
						     .source = &options->source->bdev,
						     .base = options->base ? &options->base->bdev : NULL,
						     .done = overwrite_checked };
	if (options->force || options->only_compares || options->source->bdev.block_count == 0) {
		begin(copy);
	} else if (lvol_check_overwrite(&copy->check, error) < 0) {
		release(copy);
		free(copy);
		return error->code;
	}
	return 0;
}

static struct copy *find(const struct list *copies, uint32_t id)
{
	list_for_each(struct copy, copy, copies, link) {
		if (copy->status.id == id)
			return copy;
	}
	return NULL;
}

bool lvol_copy_check(uint32_t id, struct lvol_copy_status *status)
{
	struct copy *copy = find(&running, id) ?: find(&ended, id);

	if (!copy || id == 0) /* A copy has no ID while its destination is checked. */
		return false;
	*status = copy->status;
	if (status->has_ended)
		forget(copy);
	return true;
}

void lvol_copies_forget(void)
{
	keeps_results = false;
	list_for_each_safe(struct copy, copy, &ended, link)
		forget(copy);
}
