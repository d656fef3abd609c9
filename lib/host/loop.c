/* The service loop's lock, wake-ups and deferred work. */
#include "host/loop.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/clock.h"

int host_open_epoll(int *epoll_fd, int *wake_fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	*wake_fd = -1;
	*epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (*epoll_fd < 0)
		return -errno;
	*wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (*wake_fd < 0 || epoll_ctl(*epoll_fd, EPOLL_CTL_ADD, *wake_fd, &event) < 0)
		return -errno;
	return 0;
}

void host_close_epoll(int epoll_fd, int wake_fd)
{
	if (epoll_fd >= 0)
		close(epoll_fd);
	if (wake_fd >= 0)
		close(wake_fd);
}

int host_loop_init(struct host_loop *loop)
{
	pthread_mutex_init(&loop->lock, NULL);
	list_init(&loop->deferred);
	return host_open_epoll(&loop->epoll_fd, &loop->wake_fd);
}

void host_loop_destroy(struct host_loop *loop)
{
	host_close_epoll(loop->epoll_fd, loop->wake_fd);
	pthread_mutex_destroy(&loop->lock);
}

bool host_loop_is_locked(struct host_loop *loop)
{
	if (pthread_mutex_trylock(&loop->lock) != 0)
		return true;
	pthread_mutex_unlock(&loop->lock);
	return false;
}

bool host_loop_is_in_pass(const struct host_loop *loop)
{
	return loop->in_pass && pthread_equal(loop->pass_thread, pthread_self());
}

void host_loop_wake(struct host_loop *loop)
{
	eventfd_write(loop->wake_fd, 1);
}

void host_loop_begin_pass(struct host_loop *loop, int timeout_ms)
{
	struct epoll_event events[64];
	int count = epoll_wait(loop->epoll_fd, events, ARRAY_SIZE(events), timeout_ms);
	eventfd_t wakes;

	pthread_mutex_lock(&loop->lock);
	loop->in_pass = true;
	loop->pass_thread = pthread_self();
	loop->now = clock_now();
	for (int i = 0; i < count; i++) {
		struct host_poller *poller = events[i].data.ptr;

		if (poller)
			poller->due = 0;
		else
			eventfd_read(loop->wake_fd, &wakes);
	}
}

void host_loop_run_deferred(struct host_loop *loop)
{
	struct host_work *work;

	assert(host_loop_is_in_pass(loop));
	loop->in_pass = false;
	while ((work = list_pop(&loop->deferred, struct host_work, link))) {
		pthread_mutex_unlock(&loop->lock);
		work->run(work);
		pthread_mutex_lock(&loop->lock);
	}
}

void host_loop_defer(struct host_loop *loop, struct host_work *work)
{
	assert(host_loop_is_locked(loop));
	list_remove_if_linked(&work->link);
	list_append(&loop->deferred, &work->link);
}

void host_poller_wake(struct host_poller *poller)
{
	assert(host_loop_is_locked(poller->loop));
	poller->due = 0;
	host_loop_wake(poller->loop);
}
