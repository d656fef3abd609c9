/* Binding, accepting, and turning newcomers away when descriptors run out. */
#include "reactor/acceptor.h"

#include <errno.h>
#include <limits.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/handover.h"
#include "util/log.h"

#define ACCEPTS_PER_PASS 64
#define ACCEPT_PAUSE (100 * MILLISECOND)
#define NO_DESCRIPTOR "the target has too many open files; raise its limit (ulimit -n)"

/* To be refused, a newcomer must be accepted. This descriptor makes room for that. */
static struct {
	int fd;
	unsigned int users;
} spare = { .fd = -1 };

static struct list acceptors = LIST_INITIALIZER(acceptors);
static bool are_paused;

static void take_spare(void)
{
	if (spare.fd < 0)
		spare.fd = eventfd(0, EFD_CLOEXEC);
}

static void drop_spare(void)
{
	if (spare.fd >= 0)
		close(spare.fd);
	spare.fd = -1;
}

/* The kernel gives out the lowest free number, so a high one means that all below it are in use. */
static bool is_kept(int fd)
{
	struct rlimit files;

	return getrlimit(RLIMIT_NOFILE, &files) == 0 &&
	       (rlim_t)fd >= files.rlim_cur - MIN(files.rlim_cur / 4, ACCEPTOR_KEPT_DESCRIPTORS);
}

static int accept_one(struct acceptor *acceptor, bool only_to_refuse)
{
	const struct acceptor_ops *ops = acceptor->ops;
	union socket_address peer = { 0 };
	socklen_t length = sizeof(peer);
	int fd = accept4(acceptor->watch.fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return -errno;

	bool has_room = !only_to_refuse && (ops->may_use_kept_descriptors || !is_kept(fd));
	const char *reason = has_room ? ops->adopt(acceptor, fd, &peer) : NO_DESCRIPTOR;

	if (reason)
		ops->refuse(fd, &peer, reason);
	return 0;
}

static void resume(struct timer *timer)
{
	struct acceptor *acceptor = container_of(timer, struct acceptor, pause);

	reactor_change_watch(acceptor->reactor, &acceptor->watch, are_paused ? 0 : EPOLLIN);
}

/* The newcomer stays in the backlog, so without a pause this would spin. */
static void pause_accepting(struct acceptor *acceptor, int code)
{
	struct error error;

	error_format_errno(&error, code, "cannot accept on %s", acceptor->ops->name);
	log_limited(LOG_LEVEL_ERROR, "%s", error.message);
	reactor_change_watch(acceptor->reactor, &acceptor->watch, 0);
	reactor_start_timer(acceptor->reactor, &acceptor->pause, ACCEPT_PAUSE, resume);
}

static void accept_connections(struct watch *watch, uint32_t events)
{
	struct acceptor *acceptor = container_of(watch, struct acceptor, watch);
	int result = 0;

	/* Another thread may have taken its number while it was closed. */
	take_spare();
	for (int i = 0; i < ACCEPTS_PER_PASS && result == 0 && !are_paused; i++) {
		result = accept_one(acceptor, false);
		if (result == -EMFILE || result == -ENFILE) {
			drop_spare();
			result = accept_one(acceptor, true);
			take_spare();
		}
	}
	if (result < 0 && result != -EAGAIN && result != -EINTR && result != -ECONNABORTED)
		pause_accepting(acceptor, result);
}

void acceptor_init(struct acceptor *acceptor, const struct acceptor_ops *ops, int fd)
{
	*acceptor = (struct acceptor){ .ops = ops, .watch = { .ready = accept_connections, .fd = fd } };
	list_append(&acceptors, &acceptor->link);
	spare.users++;
	take_spare();
}

void acceptors_pause(bool is_paused)
{
	if (are_paused == is_paused)
		return;
	are_paused = is_paused;
	list_for_each(struct acceptor, acceptor, &acceptors, link) {
		if (acceptor->reactor)
			resume(&acceptor->pause);
	}
}

static const char *name_address(const union socket_address *address, char text[NVME_ADDRESS_TEXT_SIZE])
{
	struct nvme_address converted;

	socket_address_to_nvme(address, NVME_TRTYPE_TCP, &converted);
	return nvme_address_format(&converted, text);
}

void acceptors_hand_over(void)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	list_for_each(struct acceptor, acceptor, &acceptors, link) {
		union socket_address address = { 0 };

		if (getsockname(acceptor->watch.fd, &address.any, &(socklen_t){ sizeof(address) }) < 0)
			handover_outgoing.failure = -errno;
		else if (address.any.sa_family != AF_UNIX)
			handover_add_descriptor(&handover_outgoing,
						handover_add(&handover_outgoing, NULL, 0, "listener %s",
							     name_address(&address, text)),
						acceptor->watch.fd);
	}
}

int acceptor_bind(struct acceptor *acceptor, const struct acceptor_ops *ops, union socket_address *address,
		  bool is_dual_stack)
{
	socklen_t length = socket_address_length(address);
	char text[NVME_ADDRESS_TEXT_SIZE];
	int fd = handover_take_descriptor(
		handover_find(&handover_incoming, "listener %s", name_address(address, text)));
	const int on = 1;

	if (fd >= 0) {
		acceptor_init(acceptor, ops, fd);
		return 0;
	}
	fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	/* A restarted target must get its port back at once. */
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    (address->any.sa_family == AF_INET6 && !is_dual_stack &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) < 0) ||
	    bind(fd, &address->any, length) < 0 || getsockname(fd, &address->any, &length) < 0) {
		int code = -errno;

		close(fd);
		return code;
	}
	acceptor_init(acceptor, ops, fd);
	return 0;
}

int acceptor_listen(struct acceptor *acceptor)
{
	/* As long as the kernel allows: after a restart every host comes back at once, and retries little. */
	return listen(acceptor->watch.fd, INT_MAX) < 0 ? -errno : 0;
}

int acceptor_start(struct acceptor *acceptor, struct reactor *reactor)
{
	int result = reactor_watch(reactor, &acceptor->watch, are_paused ? 0 : EPOLLIN);

	if (result == 0)
		acceptor->reactor = reactor;
	return result;
}

void acceptor_close(struct acceptor *acceptor)
{
	if (!acceptor->ops)
		return;
	timer_stop(&acceptor->pause);
	list_remove(&acceptor->link);
	if (acceptor->reactor)
		reactor_unwatch(acceptor->reactor, &acceptor->watch);
	close(acceptor->watch.fd);
	*acceptor = (struct acceptor){ 0 };
	if (--spare.users == 0)
		drop_spare();
}
