/* Preloaded, it keeps distant timers from waking a reactor, so that a lost wake-up is a hang and no delay. */
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEAR_NANOSECONDS 5000000

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved. */
__attribute__((visibility("default"))) int epoll_pwait2(int fd, struct epoll_event *events, int count,
							const struct timespec *timeout, const sigset_t *mask)
{
	if (timeout && (timeout->tv_sec > 0 || timeout->tv_nsec > NEAR_NANOSECONDS))
		timeout = NULL;
	return (int)syscall(SYS_epoll_pwait2, fd, events, count, timeout, mask, _NSIG / 8);
}
