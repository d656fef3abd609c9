/* A pool is a mailbox, and a semaphore that counts what is in it. Senders take no lock. */
#include "reactor/worker.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "reactor/descriptor.h"

#define IDLE_SECONDS 10
#define ISOLATED_STACK_SIZE MIB
#define TIME_SLICE (100 * MICROSECOND)

struct pool_kind {
	const char *name;
	unsigned int min_threads;
	unsigned int max_threads;
	unsigned int slots;
	bool is_isolated;
};

/* The common pool keeps enough threads to go on when the system allows no more. */
static const struct pool_kind common_kind = { "worker", 8, 1024, 4096, false };
static const struct pool_kind isolated_kind = { "path_worker", 1, 1024, 256, true };
static const struct pool_kind disk_kind = { "disk_worker", 1, 32, 64, true };

struct worker_pool {
	const struct pool_kind *kind;
	struct mailbox queue;
	sem_t waiting;
	sem_t isolated;
	int extra_fd;
	bool has_own_table;
	atomic_bool joins_reactors;

	pthread_mutex_t lock; /* For the rest, and for taking from the mailbox. */
	unsigned int threads;
	unsigned int idle;
	bool is_released;
};

/* The first version of the kernel's struct sched_attr, which older C libraries lack. */
struct scheduling {
	uint32_t size;
	uint32_t policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime;
	uint64_t deadline;
	uint64_t period;
};

static struct worker_pool *common_pool;
static struct worker_pool *isolated_pool;
static atomic_uint outside_work; /* The threads of all pools that are not inside a `run`. */
static atomic_bool stopped;
static cpu_set_t cores_of_disks;
static cpu_set_t cores_of_reactors;

static void *run_worker(void *argument);

/* Under the lock. */
static int add_thread(struct worker_pool *pool, void *(*start)(void *argument))
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (pool->kind->is_isolated)
		pthread_attr_setstacksize(&attributes, ISOLATED_STACK_SIZE);
	outside_work++;

	int result = -pthread_create(&thread, &attributes, start, pool);

	pthread_attr_destroy(&attributes);
	if (result < 0) {
		outside_work--;
		return result;
	}
	pool->threads++;
	pool->idle++;
	return 0;
}

static bool has_spare_thread(const struct worker_pool *pool)
{
	return pool->idle > 1 && pool->threads > pool->kind->min_threads;
}

/* Called and left under the lock. Returns false if the thread is to end. */
static bool wait_for_work(struct worker_pool *pool)
{
	for (;;) {
		bool is_spare = has_spare_thread(pool);
		struct timespec deadline;

		pthread_mutex_unlock(&pool->lock);
		clock_gettime(CLOCK_REALTIME, &deadline);
		deadline.tv_sec += IDLE_SECONDS;

		int result = is_spare ? sem_timedwait(&pool->waiting, &deadline) : sem_wait(&pool->waiting);
		bool has_timed_out = result < 0 && errno == ETIMEDOUT;

		pthread_mutex_lock(&pool->lock);
		if (result == 0 || (has_timed_out && has_spare_thread(pool)))
			return result == 0;
	}
}

/* Likewise, with NULL. */
static struct work *take_work(struct worker_pool *pool)
{
	struct message *message;

	if (!wait_for_work(pool))
		return NULL;
	while (!(message = mailbox_take(&pool->queue))) {
		if (pool->is_released) {
			sem_post(&pool->waiting); /* The next thread's turn to end. */
			return NULL;
		}
		/* The item is there, behind a slot that another sender is still filling. */
		sched_yield();
	}
	/* Without a new thread, later work only waits its turn. */
	if (--pool->idle == 0 && pool->threads < pool->kind->max_threads)
		add_thread(pool, run_worker);
	return container_of(message, struct work, message);
}

static void report_done(struct message *message)
{
	struct work *work = container_of(message, struct work, message);

	work->done(work);
}

static void free_pool(struct worker_pool *pool)
{
	mailbox_destroy(&pool->queue);
	free(pool);
}

static void *run_worker(void *argument)
{
	struct worker_pool *pool = argument;
	bool has_joined = false;

	pthread_setname_np(pthread_self(), pool->kind->name);
	pthread_mutex_lock(&pool->lock);
	for (struct work *work; (work = take_work(pool));) {
		struct reactor *origin = work->done ? work->origin : NULL;

		pthread_mutex_unlock(&pool->lock);
		if (pool->joins_reactors && !has_joined) {
			sched_setaffinity(0, sizeof(cores_of_reactors), &cores_of_reactors);
			has_joined = true;
		}
		outside_work--;
		work->run(work);
		outside_work++;
		/* It counts as idle first, so that work which follows at once starts no thread. */
		pthread_mutex_lock(&pool->lock);
		pool->idle++;
		pthread_mutex_unlock(&pool->lock);
		if (origin && !stopped)
			reactor_send(origin, &work->message, report_done);
		pthread_mutex_lock(&pool->lock);
	}
	pool->idle--;

	bool is_last = --pool->threads == 0;

	pthread_mutex_unlock(&pool->lock);
	if (is_last)
		free_pool(pool);
	outside_work--;
	return NULL;
}

/* Since Linux 6.12, a thread with a short slice need not wait for the end of a busy one's when it wakes. */
static void ask_for_short_slice(void)
{
	struct scheduling own = { 0 };

	if (syscall(SYS_sched_getattr, 0, &own, sizeof(own), 0) < 0 || own.policy != SCHED_OTHER)
		return;
	own.runtime = TIME_SLICE;
	syscall(SYS_sched_setattr, 0, &own, 0);
}

/* The pool's other threads descend from this one, and so share its table. */
static void *run_first_isolated(void *argument)
{
	struct worker_pool *pool = argument;

	pool->has_own_table = descriptors_isolate(pool->extra_fd);
	if (pool->kind == &disk_kind)
		sched_setaffinity(0, sizeof(cores_of_disks), &cores_of_disks);
	ask_for_short_slice();
	sem_post(&pool->isolated);
	return run_worker(pool);
}

static struct worker_pool *create_pool(const struct pool_kind *kind, int extra_fd, struct error *error)
{
	struct worker_pool *pool = calloc(1, sizeof(*pool));
	int result = pool ? mailbox_init(&pool->queue, kind->slots) : -ENOMEM;

	if (result < 0) {
		free(pool);
		error_format_errno(error, result, "cannot start a worker thread");
		return NULL;
	}
	pool->kind = kind;
	pool->extra_fd = extra_fd;
	sem_init(&pool->waiting, 0, 0);
	sem_init(&pool->isolated, 0, 0);
	pthread_mutex_init(&pool->lock, NULL);
	pthread_mutex_lock(&pool->lock);
	while (result == 0 && pool->threads < kind->min_threads)
		result = add_thread(pool, kind->is_isolated ? run_first_isolated : run_worker);

	bool has_threads = pool->threads > 0;

	pthread_mutex_unlock(&pool->lock);
	if (result < 0) {
		(has_threads ? worker_pool_release : free_pool)(pool);
		error_format_errno(error, result, "cannot start a worker thread");
		return NULL;
	}
	while (kind->is_isolated && sem_wait(&pool->isolated) < 0)
		continue;
	if (extra_fd >= 0 && pool->has_own_table)
		close(extra_fd);
	return pool;
}

struct worker_pool *worker_pool_create(int extra_fd, struct error *error)
{
	return create_pool(&disk_kind, extra_fd, error);
}

void worker_pool_join_reactors(struct worker_pool *pool)
{
	/* Under a real-time policy, a busy reactor would never give way. */
	pool->joins_reactors = sched_getscheduler(0) == SCHED_OTHER;
}

void worker_pool_release(struct worker_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->is_released = true;
	sem_post(&pool->waiting);
	pthread_mutex_unlock(&pool->lock);
}

void worker_pool_submit(struct worker_pool *pool, struct reactor *origin, struct work *work,
			void (*run)(struct work *work), void (*done)(struct work *work))
{
	work->origin = origin;
	work->run = run;
	work->done = done;
	mailbox_put(&pool->queue, &work->message);
	sem_post(&pool->waiting);
}

void work_submit(struct reactor *origin, struct work *work, void (*run)(struct work *work),
		 void (*done)(struct work *work))
{
	worker_pool_submit(common_pool, origin, work, run, done);
}

void work_submit_isolated(struct reactor *origin, struct work *work, void (*run)(struct work *work),
			  void (*done)(struct work *work))
{
	worker_pool_submit(isolated_pool, origin, work, run, done);
}

int workers_start(const cpu_set_t *disk_cores, const cpu_set_t *reactor_cores, struct error *error)
{
	int result = descriptors_start();

	if (result < 0)
		return error_set_errno(error, result, "cannot start a worker thread");
	stopped = false;
	cores_of_disks = *disk_cores;
	cores_of_reactors = *reactor_cores;
	common_pool = create_pool(&common_kind, -1, error);
	isolated_pool = common_pool ? create_pool(&isolated_kind, -1, error) : NULL;
	if (isolated_pool)
		return 0;
	workers_stop();
	return error->code;
}

/* A thread that leaves its work after this sees `stopped`, and touches no reactor. */
void workers_stop(void)
{
	stopped = true;
	if (common_pool)
		worker_pool_release(common_pool);
	if (isolated_pool)
		worker_pool_release(isolated_pool);
	common_pool = isolated_pool = NULL;
	while (outside_work > 0)
		nanosleep(&(struct timespec){ .tv_nsec = 50 * MICROSECOND }, NULL);
	descriptors_stop();
}
