/* Starting, placing and stopping the daemon's threads. */
#include "reactor/runtime.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reactor/descriptor.h"
#include "reactor/worker.h"
#include "util/cpuset.h"
#include "util/log.h"
#include "util/trace.h"

struct pinned {
	struct reactor reactor;
	pthread_t thread;
	struct message quit;
};

static struct reactor control;
static struct pinned *reactors;
static unsigned int reactor_count;

struct reactor *runtime_control(void)
{
	return &control;
}

struct reactor *runtime_reactor(unsigned int index)
{
	return &reactors[index].reactor;
}

unsigned int runtime_reactor_count(void)
{
	return reactor_count;
}

static void *run_pinned(void *argument)
{
	struct reactor *reactor = argument;
	unsigned int node;

	/* libnuma would tell too, but ends the process if it has no memory. */
	reactor->numa_node = getcpu(NULL, &node) == 0 ? (int)node : 0;
	trace_use_ring(reactor->index);
	reactor_run(reactor);
	return NULL;
}

static int start_pinned(struct pinned *pinned, int core, uint64_t idle_spin, struct error *error)
{
	pthread_attr_t attributes;
	cpu_set_t only;
	char name[16];

	if (reactor_init(&pinned->reactor, idle_spin, error) < 0)
		return error->code;
	pinned->reactor.index = (unsigned int)(pinned - reactors);
	pinned->reactor.core = core;
	CPU_ZERO(&only);
	CPU_SET(core, &only);
	pthread_attr_init(&attributes);

	int result = pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);

	if (result == 0)
		result = pthread_create(&pinned->thread, &attributes, run_pinned, &pinned->reactor);
	pthread_attr_destroy(&attributes);
	if (result != 0) {
		reactor_destroy(&pinned->reactor);
		return error_set_errno(error, -result, "cannot start a reactor on core %d", core);
	}
	snprintf(name, sizeof(name), "reactor_%d", core);
	pthread_setname_np(pinned->thread, name);
	return 0;
}

/*
 * A polling reactor would make whatever shares its core wait for a time slice. But the workers of disks
 * work for all reactors, and the other cores may be few or busy. So those keep every core.
 */
static void leave_cores(const cpu_set_t *cores, cpu_set_t *disk_cores)
{
	cpu_set_t others;

	if (sched_getaffinity(0, sizeof(*disk_cores), disk_cores) < 0)
		*disk_cores = *cores;
	CPU_AND(&others, disk_cores, cores);
	CPU_XOR(&others, disk_cores, &others);
	if (CPU_COUNT(&others) > 0)
		sched_setaffinity(0, sizeof(others), &others);
}

/* Every worker wakes reactors, and logs. */
static void for_each_worker_descriptor(void (*visit)(int fd))
{
	visit(log_descriptor());
	visit(control.doorbell.fd);
	for (unsigned int i = 0; i < reactor_count; i++)
		visit(reactors[i].reactor.doorbell.fd);
}

static int start_threads(const struct runtime_options *options, struct error *error)
{
	unsigned int count = (unsigned int)CPU_COUNT(&options->cores);
	cpu_set_t disk_cores;

	control.index = count;
	reactors = aligned_alloc(CACHE_LINE, count * sizeof(*reactors));
	if (!reactors)
		return error_set_errno(error, -ENOMEM, "cannot start %u reactors", count);
	for (int core = 0; reactor_count < count; core++) {
		if (!CPU_ISSET(core, &options->cores))
			continue;
		if (start_pinned(&reactors[reactor_count], core, options->idle_spin, error) < 0)
			return error->code;
		reactor_count++;
	}
	/* So that whoever asks about a reactor finds its thread. */
	for (unsigned int i = 0; i < count; i++) {
		while (reactors[i].reactor.thread_id == 0)
			nanosleep(&(struct timespec){ .tv_nsec = 50 * MICROSECOND }, NULL);
	}
	leave_cores(&options->cores, &disk_cores);
	for_each_worker_descriptor(descriptor_share);

	/* A reactor with a fixed spin does not yield, so no worker should be confined to its core. */
	bool yields = options->idle_spin == REACTOR_ADAPTIVE_SPIN;

	return workers_start(&disk_cores, yields ? &options->cores : &disk_cores, error);
}

int runtime_start(const struct runtime_options *options, struct error *error)
{
	sigset_t all;
	sigset_t saved;

	if (cpuset_check_usable(&options->cores, error) < 0 || reactor_init(&control, 0, error) < 0)
		return error->code;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int result = start_threads(options, error);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (result < 0)
		runtime_stop();
	return result;
}

static void quit_pinned(struct message *message)
{
	reactor_quit(&container_of(message, struct pinned, quit)->reactor);
}

void runtime_stop(void)
{
	workers_stop();
	for_each_worker_descriptor(descriptor_unshare);
	for (unsigned int i = 0; i < reactor_count; i++)
		reactor_send(&reactors[i].reactor, &reactors[i].quit, quit_pinned);
	for (unsigned int i = 0; i < reactor_count; i++)
		pthread_join(reactors[i].thread, NULL);
	for (unsigned int i = 0; i < reactor_count; i++)
		reactor_destroy(&reactors[i].reactor);
	free(reactors);
	reactors = NULL;
	reactor_count = 0;
	reactor_destroy(&control);
}

static void iterate(struct message *message)
{
	struct reactor_iter *iter = container_of(message, struct reactor_iter, message);

	if (iter->next < reactor_count)
		iter->run(iter, runtime_reactor(iter->next++));
	else
		iter->finish(iter);
}

void for_each_reactor_continue(struct reactor_iter *iter)
{
	reactor_send(iter->next < reactor_count ? runtime_reactor(iter->next) : iter->finish_on,
		     &iter->message, iterate);
}

void for_each_reactor(struct reactor_iter *iter,
		      void (*run)(struct reactor_iter *iter, struct reactor *reactor),
		      struct reactor *finish_on, void (*finish)(struct reactor_iter *iter))
{
	*iter = (struct reactor_iter){ .finish_on = finish_on, .run = run, .finish = finish };
	for_each_reactor_continue(iter);
}
