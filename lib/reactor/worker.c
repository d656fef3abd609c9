/* The worker pool: one mailbox, and a semaphore that counts what is in it. */
#include "reactor/worker.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

#define QUEUE_SLOTS 4096

static struct {
	struct mailbox queue;
	sem_t waiting;
	pthread_mutex_t take_lock; /* Among the workers only. */
	atomic_bool stopping;
	pthread_t *threads;
	unsigned int count;
} pool = { .take_lock = PTHREAD_MUTEX_INITIALIZER };

static void report_done(struct message *message)
{
	struct work *work = container_of(message, struct work, message);

	work->done(work);
}

static struct work *take_work(void)
{
	while (sem_wait(&pool.waiting) < 0)
		continue;
	while (!pool.stopping) {
		pthread_mutex_lock(&pool.take_lock);
		struct message *message = mailbox_take(&pool.queue);
		pthread_mutex_unlock(&pool.take_lock);

		if (message)
			return container_of(message, struct work, message);
		/* The item is there, behind a slot that another sender is still filling. */
		sched_yield();
	}
	return NULL;
}

static void *run_worker(void *unused)
{
	for (struct work *work; (work = take_work());) {
		work->run(work);
		reactor_send(work->origin, &work->message, report_done);
	}
	return NULL;
}

void work_submit(struct reactor *origin, struct work *work, void (*run)(struct work *work),
		 void (*done)(struct work *work))
{
	work->origin = origin;
	work->run = run;
	work->done = done;
	mailbox_put(&pool.queue, &work->message);
	sem_post(&pool.waiting);
}

unsigned int worker_count(void)
{
	return pool.count;
}

int workers_start(unsigned int count, struct error *error)
{
	pool.stopping = false;
	sem_init(&pool.waiting, 0, 0);
	pool.threads = calloc(count, sizeof(*pool.threads));

	int result = pool.threads ? mailbox_init(&pool.queue, QUEUE_SLOTS) : -ENOMEM;

	while (result == 0 && pool.count < count) {
		result = -pthread_create(&pool.threads[pool.count], NULL, run_worker, NULL);
		if (result == 0)
			pthread_setname_np(pool.threads[pool.count++], "worker");
	}
	if (result == 0)
		return 0;
	workers_stop();
	return error_set_errno(error, result, "cannot start %u worker threads", count);
}

void workers_stop(void)
{
	pool.stopping = true;
	for (unsigned int i = 0; i < pool.count; i++)
		sem_post(&pool.waiting);
	for (unsigned int i = 0; i < pool.count; i++)
		pthread_join(pool.threads[i], NULL);
	mailbox_destroy(&pool.queue);
	free(pool.threads);
	pool.threads = NULL;
	pool.count = 0;
}
