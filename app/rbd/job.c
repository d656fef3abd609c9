/* The threads of jobs, and their way back to the control thread. */
#include "job.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEADLINE_SECONDS 10
#define BRIEF_SECONDS 2
#define MILLISECOND 1000000ULL

#define SILENCE "Ceph has not answered in %d s; check the monitors' addresses, the network and `ceph status`"

struct errand {
	void (*function)(void *object);
	void *object;
};

static struct job *jobs; /* Those whose `run` has not been seen to end. */
static atomic_uint thread_count;

int fault_set(struct fault *fault, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fault->message, sizeof(fault->message), format, arguments);
	va_end(arguments);
	return fault->code = code;
}

static void *run_errand(void *argument)
{
	struct errand errand = *(struct errand *)argument;

	free(argument);
	pthread_setname_np(pthread_self(), "rbd");
	errand.function(errand.object);
	thread_count--;
	return NULL;
}

static int start_thread(void (*function)(void *object), void *object, pthread_t *thread)
{
	struct errand *errand = malloc(sizeof(*errand));

	if (!errand)
		return -ENOMEM;
	*errand = (struct errand){ function, object };
	thread_count++;
	if (pthread_create(thread, NULL, run_errand, errand) == 0)
		return 0;
	thread_count--;
	free(errand);
	return -EAGAIN;
}

void job_run_briefly(void (*function)(void *object), void *object)
{
	struct timespec deadline;
	pthread_t thread;

	if (start_thread(function, object, &thread) < 0) {
		function(object);
		return;
	}
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += BRIEF_SECONDS;
	if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) != 0)
		pthread_detach(thread);
}

static void free_job(struct job *job)
{
	if (job->event_fd >= 0)
		close(job->event_fd);
	sem_destroy(&job->dismissed);
	free(job->subject);
	free(job);
}

static void work(void *object)
{
	struct job *job = object;

	job->fault.code = job->type->run(job, &job->fault);
	eventfd_write(job->event_fd, 1);
	while (sem_wait(&job->dismissed) < 0)
		continue;
	job->type->release(job);
	free_job(job);
}

static void dismiss(struct job *job)
{
	struct job **link = &jobs;

	while (*link != job)
		link = &(*link)->next;
	*link = job->next;
	heddle_watch_destroy(job->watch);
	heddle_timer_destroy(job->timer);
	sem_post(&job->dismissed);
}

static void finish(void *user)
{
	struct job *job = user;

	if (!job->is_overdue)
		job->type->done(job, job->fault.code < 0 ? &job->fault : NULL);
	dismiss(job);
}

static void expire(void *user)
{
	struct job *job = user;
	struct fault fault;

	job->is_overdue = true;
	fault_set(&fault, -ETIMEDOUT, SILENCE, DEADLINE_SECONDS);
	job->type->done(job, &fault);
}

static bool is_overdue(const char *subject)
{
	for (const struct job *job = jobs; subject && job; job = job->next) {
		if (job->is_overdue && job->subject && strcmp(job->subject, subject) == 0)
			return true;
	}
	return false;
}

static int launch(const struct job *plan, const char *subject)
{
	struct job *job = malloc(sizeof(*job));
	pthread_t thread;

	if (!job)
		return -ENOMEM;
	*job = *plan;
	sem_init(&job->dismissed, 0, 0);
	job->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int result = job->event_fd < 0 ? -errno : 0;

	if (result == 0 && subject && !(job->subject = strdup(subject)))
		result = -ENOMEM;
	if (result == 0)
		result = heddle_watch_create(heddle_control_loop(), job->event_fd, finish, job, &job->watch);
	if (result == 0)
		result = heddle_timer_create(heddle_control_loop(), expire, job, &job->timer);
	if (result == 0)
		result = start_thread(work, job, &thread);
	if (result != 0) {
		heddle_watch_destroy(job->watch);
		heddle_timer_destroy(job->timer);
		free_job(job);
		return result;
	}
	pthread_detach(thread);
	if (job->call)
		heddle_timer_start(job->timer, MILLISECOND * 1000 * DEADLINE_SECONDS);
	job->next = jobs;
	jobs = job;
	return 0;
}

void job_start(struct job plan, const char *subject)
{
	if (is_overdue(subject)) {
		fault_set(&plan.fault, -ETIMEDOUT, SILENCE, DEADLINE_SECONDS);
	} else {
		int result = launch(&plan, subject);

		if (result == 0)
			return;
		fault_set(&plan.fault, result, "cannot start a thread: %s", strerror(-result));
	}
	plan.type->done(&plan, &plan.fault);
	plan.type->release(&plan);
}

static void skip_destructors(int status, void *unused)
{
	fflush(NULL);
	_exit(status);
}

void jobs_stop(void)
{
	while (jobs)
		dismiss(jobs);
	for (int waited = 0; thread_count > 0 && waited < BRIEF_SECONDS * 1000; waited++)
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
	if (thread_count == 0)
		return;
	/* Ceph's static objects must not be destroyed under a thread that is still inside it. */
	heddle_log(HEDDLE_LOG_WARNING, "rbd: ending without an answer from Ceph");
	on_exit(skip_destructors, NULL);
}
