/* The worker threads, their clock, and the progress line. */
#include "load.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/random.h"

/* An idle worker first lets others have its core, in case the target shares it, and later sleeps. */
#define YIELD_AFTER (50 * MICROSECOND)
#define SLEEP_AFTER MILLISECOND
#define LONGEST_SLEEP_MS 20
/* How long a load whose time is up waits for a target that is away. */
#define RECONNECT_GRACE (3 * SECOND)
#define PROGRESS_INTERVAL (500 * MILLISECOND)

/* Set by a signal or a failure: every worker gives up. */
static atomic_bool abandoned;

struct shared {
	struct load *load;
	struct heddle_context *context;
	sem_t reports; /* Each worker posts when it is ready, and again when it has finished. */
	sem_t go;
	uint64_t measure_from;
	uint64_t measure_until;
};

struct worker {
	struct shared *shared;
	pthread_t thread;
	struct job *jobs;
	size_t job_count;
	struct pollfd *watched; /* One for each queue in use. */
};

static void add_job(struct load *load, struct disk *disk, int core, uint64_t *seeds)
{
	struct job *job = &load->jobs[load->job_count++];

	job->options = load->options;
	job->disk = disk;
	job->core = core;
	job->random = random_next(seeds);
	disk->original->job_count++;
	if (!load->options->json)
		printf("Associating %s with lcore %d\n", disk->name, core);
}

/* As in SPDK: cores and namespaces are paired in turn, and the shorter list starts again. */
int load_plan(struct load *load, struct disks *disks, const struct options *options, struct error *error)
{
	size_t cores = (size_t)CPU_COUNT(&options->cores);
	size_t pairs = options->every_core ? cores * disks->count : MAX(cores, disks->count);
	size_t shorter = MIN(cores, disks->count);
	uint64_t seeds = clock_now();
	size_t rank = 0;

	*load = (struct load){ .options = options, .jobs = calloc(pairs, sizeof(*load->jobs)) };
	if (!load->jobs)
		return error_set_errno(error, -ENOMEM, "cannot plan the load");
	for (int core = 0; core < CPU_SETSIZE; core++) {
		size_t index = 0;

		if (!CPU_ISSET(core, &options->cores))
			continue;
		list_for_each(struct disk, disk, &disks->list, link) {
			if (options->every_core || index % shorter == rank % shorter)
				add_job(load, disk, core, &seeds);
			index++;
		}
		rank++;
	}
	for (size_t i = 0; i < load->job_count; i++) {
		if (job_place(&load->jobs[i], error))
			return error->code;
	}
	return 0;
}

void load_free(struct load *load)
{
	free(load->jobs);
}

static void sleep_until_ready(struct worker *worker)
{
	int timeout = LONGEST_SLEEP_MS;
	nfds_t count = 0;

	for (struct job *job = worker->jobs; job < worker->jobs + worker->job_count; job++) {
		for (uint64_t i = 0; job->phase != JOB_DONE && i < job->options->queues; i++) {
			int limit = heddle_queue_arm(job->queues[i]);

			if (limit != HEDDLE_FOREVER)
				timeout = MIN(timeout, limit);
			worker->watched[count++] =
				(struct pollfd){ heddle_queue_fd(job->queues[i]), POLLIN, 0 };
		}
	}
	poll(worker->watched, count, timeout);
}

static void steer(struct job *job, const struct shared *shared, uint64_t now, uint64_t last_completion)
{
	if (unlikely(job->error.code))
		atomic_store(&abandoned, true);
	if (unlikely(atomic_load_explicit(&abandoned, memory_order_relaxed)))
		job_abandon(job, now);
	else if (unlikely(now >= shared->measure_until))
		job_stop(job, now);
	else if (unlikely(!job->measuring))
		job->measuring = job->phase == JOB_LOADING && now >= shared->measure_from;
	if (unlikely(job->phase == JOB_DRAINING || job->phase == JOB_READING_BACK) &&
	    now > MAX(last_completion, shared->measure_until) && now - last_completion > RECONNECT_GRACE)
		job_check_connection(job);
}

static void drive(struct worker *worker)
{
	const struct shared *shared = worker->shared;
	struct job *end = worker->jobs + worker->job_count;
	uint64_t sleep_after = shared->load->options->interrupts ? 0 : SLEEP_AFTER;
	uint64_t now = clock_now();
	uint64_t last_completion = now;

	for (struct job *job = worker->jobs; job < end; job++)
		job_start(job, now);
	for (bool running = true; running;) {
		bool idle = true;

		running = false;
		for (struct job *job = worker->jobs; job < end; job++) {
			steer(job, shared, now, last_completion);
			if (job->phase == JOB_DONE)
				continue;
			running = true;

			uint64_t reaped_at = job_poll(job);

			if (reaped_at) {
				now = last_completion = reaped_at;
				idle = false;
			}
		}
		if (!idle || !running)
			continue;
		if (now - last_completion >= sleep_after)
			sleep_until_ready(worker);
		else if (now - last_completion >= YIELD_AFTER)
			sched_yield();
		now = clock_now();
	}
}

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		continue;
}

/* A worker makes its own buffers and queues, so that they lie on its NUMA node. */
static void *work(void *argument)
{
	struct worker *worker = argument;
	struct shared *shared = worker->shared;

	for (size_t i = 0; i < worker->job_count && !abandoned; i++) {
		if (job_open(&worker->jobs[i], shared->context))
			atomic_store(&abandoned, true);
	}
	sem_post(&shared->reports);
	wait_for(&shared->go);
	if (shared->load->started)
		drive(worker);
	for (size_t i = 0; i < worker->job_count; i++)
		job_close(&worker->jobs[i]);
	sem_post(&shared->reports);
	return NULL;
}

static int start_worker(struct worker *worker, struct shared *shared, struct job *first, struct error *error)
{
	struct job *end = shared->load->jobs + shared->load->job_count;
	pthread_attr_t attributes;
	cpu_set_t core;

	*worker = (struct worker){ .shared = shared, .jobs = first, .job_count = 1 };
	while (first + worker->job_count < end && first[worker->job_count].core == first->core)
		worker->job_count++;
	worker->watched = calloc(worker->job_count * first->options->queues, sizeof(*worker->watched));
	CPU_ZERO(&core);
	CPU_SET(first->core, &core);
	pthread_attr_init(&attributes);

	int failure =
		worker->watched ? pthread_attr_setaffinity_np(&attributes, sizeof(core), &core) : ENOMEM;

	if (!failure)
		failure = pthread_create(&worker->thread, &attributes, work, worker);
	pthread_attr_destroy(&attributes);
	if (!failure)
		return 0;
	free(worker->watched);
	worker->watched = NULL;
	return error_set_errno(error, -failure, "cannot start a thread on core %d", first->core);
}

static void show_progress(const struct shared *shared, uint64_t now, uint64_t interval, uint64_t *ios_before)
{
	const struct load *load = shared->load;
	const char *stage = now < shared->measure_from	  ? "warming up"
			    : now < shared->measure_until ? "running"
							  : "ending";
	uint64_t since = shared->measure_from - load->options->warmup_seconds * SECOND;
	uint64_t ios = 0;

	for (size_t i = 0; i < load->job_count; i++)
		ios += counter_get(&load->jobs[i].progress);

	double iops = (double)(ios - *ios_before) * SECOND / (double)interval;

	fprintf(stderr, "\r%5" PRIu64 " s %10.0f IOPS %10.2f MiB/s  %s\033[K\r", (now - since) / SECOND, iops,
		iops * (double)load->options->io_size / MIB, stage);
	*ios_before = ios;
}

static void watch_progress(struct shared *shared, size_t workers)
{
	uint64_t shown = clock_now();
	uint64_t ios = 0;

	while (workers) {
		uint64_t due = shown + PROGRESS_INTERVAL;
		struct timespec deadline = { (time_t)(due / SECOND), (long)(due % SECOND) };

		if (sem_clockwait(&shared->reports, CLOCK_MONOTONIC, &deadline) == 0) {
			workers--;
		} else if (errno == ETIMEDOUT) {
			uint64_t now = clock_now();

			show_progress(shared, now, now - shown, &ios);
			shown = now;
		}
	}
	fputs("\033[K", stderr);
}

static void on_signal(int number)
{
	atomic_store(&abandoned, true);
}

static void launch(struct shared *shared, size_t workers)
{
	const struct options *options = shared->load->options;
	/* A second signal ends the program at once. */
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART) };

	for (size_t i = 0; i < workers; i++)
		wait_for(&shared->reports);
	shared->load->started = !abandoned;
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	if (shared->load->started && !options->json)
		puts("Initialization complete. Launching workers.");
	fflush(stdout);
	shared->measure_from = clock_now() + options->warmup_seconds * SECOND;
	shared->measure_until = options->seconds ? shared->measure_from + options->seconds * SECOND : NEVER;
	for (size_t i = 0; i < workers; i++)
		sem_post(&shared->go);
}

static int conclude(struct load *load, uint64_t measure_from, struct error *error)
{
	uint64_t io_errors = 0;
	uint64_t verified = 0;
	int result = 0;

	for (const struct job *job = load->jobs; job < load->jobs + load->job_count; job++) {
		if (job->measured_until > measure_from)
			load->elapsed = MAX(load->elapsed, job->measured_until - measure_from);
		io_errors += job->io_errors;
		verified += job->verified_bytes;
		if (job->error.code && !result)
			result = error_set(error, job->error.code, "%s: %s", job->disk->name,
					   job->error.message);
	}
	if (!result && io_errors)
		return error_set(error, -EIO, "%" PRIu64 " I/Os failed", io_errors);
	if (!result && load->options->verify && !verified && !abandoned)
		return error_set(error, -ENODATA,
				 "nothing could be verified, since all that was read is zeroes: first write "
				 "with --verify, or use -w randrw");
	return result;
}

int load_run(struct load *load, struct heddle_context *context, struct error *error)
{
	struct worker *workers = calloc((size_t)CPU_COUNT(&load->options->cores), sizeof(*workers));
	struct shared shared = { .load = load, .context = context };
	size_t count = 0;
	int result = 0;

	if (!workers)
		return error_set_errno(error, -ENOMEM, "cannot start the load");
	sem_init(&shared.reports, 0, 0);
	sem_init(&shared.go, 0, 0);
	for (size_t next = 0; next < load->job_count; next += workers[count++].job_count) {
		result = start_worker(&workers[count], &shared, &load->jobs[next], error);
		if (result) {
			atomic_store(&abandoned, true);
			break;
		}
	}
	launch(&shared, count);
	if (load->started && isatty(STDERR_FILENO))
		watch_progress(&shared, count);
	for (size_t i = 0; i < count; i++) {
		pthread_join(workers[i].thread, NULL);
		free(workers[i].watched);
	}
	sem_destroy(&shared.go);
	sem_destroy(&shared.reports);
	free(workers);
	return result ? result : conclude(load, shared.measure_from, error);
}
