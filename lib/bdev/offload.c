/* A fixed set of jobs, each of which goes from one waiting I/O to the next, whatever its reactor. */
#include "bdev/offload.h"

static void run_job(struct work *work)
{
	struct bdev_offload_job *job = container_of(work, struct bdev_offload_job, work);

	job->result = job->offload->run(job->io);
}

static void finish_job(struct work *work);

static void start_job(struct bdev_offload_job *job)
{
	struct reactor *origin = job->io->channel->reactor;

	if (job->offload->pool)
		worker_pool_submit(job->offload->pool, origin, &job->work, run_job, finish_job);
	else
		work_submit(origin, &job->work, run_job, finish_job);
}

static void finish_job(struct work *work)
{
	struct bdev_offload_job *job = container_of(work, struct bdev_offload_job, work);
	struct bdev_offload *offload = job->offload;
	struct bdev_io *io = job->io;
	int result = job->result;

	pthread_mutex_lock(&offload->lock);
	struct bdev_io *next = job->io = list_pop(&offload->waiting, struct bdev_io, link);
	pthread_mutex_unlock(&offload->lock);

	if (next)
		start_job(job);
	offload->done(io, result);
}

void bdev_offload(struct bdev_offload *offload, struct bdev_io *io)
{
	struct bdev_offload_job *job = NULL;

	pthread_mutex_lock(&offload->lock);
	for (unsigned int i = 0; i < offload->width && !job; i++) {
		if (!offload->jobs[i].io)
			job = &offload->jobs[i];
	}
	if (job)
		job->io = io;
	else
		list_append(&offload->waiting, &io->link);
	pthread_mutex_unlock(&offload->lock);

	if (job)
		start_job(job);
}

void bdev_offload_init(struct bdev_offload *offload, unsigned int width, int (*run)(struct bdev_io *io),
		       void (*done)(struct bdev_io *io, int result))
{
	*offload = (struct bdev_offload){
		.run = run,
		.done = done,
		.width = MIN(width, BDEV_OFFLOAD_MAX_WIDTH),
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	list_init(&offload->waiting);
	for (unsigned int i = 0; i < offload->width; i++)
		offload->jobs[i].offload = offload;
}

void bdev_io_complete_errno(struct bdev_io *io, int code)
{
	bdev_io_complete(io, bdev_status_from_errno(code, io->type));
}
