/* Reads and writes that a worker takes many at a time, so that they share its wake-up and its check. */
#include "module/file/disk.h"

static void run(struct work *work)
{
	struct file_batch *batch = container_of(work, struct file_batch, work);

	batch->ops->run(batch->ios, batch->count, batch->results);
}

static void finish(struct work *work);

static void hand_to_worker(struct task *task)
{
	struct file_batch *batch = container_of(task, struct file_batch, start);

	while (batch->count < FILE_RING_BATCH && !list_is_empty(&batch->waiting))
		batch->ios[batch->count++] = list_pop(&batch->waiting, struct bdev_io, link);
	worker_pool_submit(file_disk_of(batch->ios[0])->workers, batch->ios[0]->channel->reactor,
			   &batch->work, run, finish);
}

static void start(struct file_batch *batch)
{
	const struct bdev_io *first = list_first(&batch->waiting, struct bdev_io, link);

	if (batch->count > 0 || !first)
		return;
	batch->start.run = hand_to_worker;
	if (batch->ops->takes_reactors_core)
		reactor_defer_late(first->channel->reactor, &batch->start);
	else
		hand_to_worker(&batch->start);
}

static void finish(struct work *work)
{
	struct file_batch *batch = container_of(work, struct file_batch, work);

	for (unsigned int i = 0; i < batch->count; i++)
		batch->ops->done(batch->ios[i], batch->results[i]);
	batch->count = 0;
	start(batch);
}

void file_batch_add(struct bdev_io *io, const struct file_batch_ops *ops)
{
	struct file_batch *batch = &file_channel_of(io->channel)->batches[io->type];

	if (!batch->ops)
		batch->ops = ops;
	debug_assert(batch->ops == ops);
	list_append(&batch->waiting, &io->link);
}

void file_batches_start(struct file_channel *own)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(own->batches); i++)
		start(&own->batches[i]);
}
