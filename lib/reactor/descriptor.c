/* close_range() makes a table, since containers forbid unshare(). A socket pair leads back to the main one.
 */
#include "reactor/descriptor.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/macros.h"

/* For each reactor its doorbell and an engine's eventfd, and a few more. */
#define MAX_SHARED (2 * CPU_SETSIZE + 16)

/* ThreadSanitizer knows a descriptor by its number alone, and would see races between the tables. */
#ifdef __SANITIZE_THREAD__
#define MAY_ISOLATE false
#else
#define MAY_ISOLATE true
#endif

union one_descriptor {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int shared[MAX_SHARED];
static unsigned int shared_count;
static int sockets[2] = { -1, -1 }; /* The control thread's end, and the workers'. */

int descriptors_start(void)
{
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return -errno;
	fcntl(sockets[0], F_SETFL, O_NONBLOCK);
	descriptor_share(sockets[1]);
	return 0;
}

void descriptors_stop(void)
{
	if (sockets[0] < 0)
		return;
	descriptor_unshare(sockets[1]);
	close(sockets[0]);
	close(sockets[1]);
	sockets[0] = sockets[1] = -1;
}

void descriptor_share(int fd)
{
	pthread_mutex_lock(&lock);
	assert(shared_count < MAX_SHARED);
	shared[shared_count++] = fd;
	pthread_mutex_unlock(&lock);
}

void descriptor_unshare(int fd)
{
	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < shared_count; i++) {
		if (shared[i] == fd)
			shared[i] = shared[--shared_count];
	}
	pthread_mutex_unlock(&lock);
}

/* The highest descriptor to keep that is less than `limit`. */
static int kept_below(int limit)
{
	int highest = STDERR_FILENO;

	for (unsigned int i = 0; i < shared_count; i++) {
		if (shared[i] < limit)
			highest = MAX(highest, shared[i]);
	}
	return highest;
}

/* A message is an address, with the descriptor attached. */
static int send_with(int socket, int fd, int *address)
{
	union one_descriptor control = { .header = { .cmsg_len = CMSG_LEN(sizeof(fd)),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ &address, sizeof(address) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Stores each descriptor at its message's address, which is left alone if the table has no room. */
static void receive_all(int socket)
{
	for (;;) {
		union one_descriptor control;
		int *copy = NULL;
		struct msghdr message = { .msg_iov = &(struct iovec){ &copy, sizeof(copy) },
					  .msg_iovlen = 1,
					  .msg_control = &control,
					  .msg_controllen = sizeof(control) };

		if (recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0) {
			int code = errno;

			/* No message may be left, since its `copy` is about to be freed. */
			if (code == EAGAIN || read(socket, &copy, sizeof(copy)) <= 0)
				return;
			*copy = -code;
			continue;
		}
		if (CMSG_FIRSTHDR(&message))
			memcpy(copy, CMSG_DATA(&control.header), sizeof(*copy));
	}
}

static bool unshare_table(void)
{
	int kept = kept_below(INT_MAX);

	if (close_range((unsigned int)kept + 1, UINT_MAX, CLOSE_RANGE_UNSHARE) < 0)
		return false;
	for (int next; kept > STDERR_FILENO; kept = next) {
		next = kept_below(kept);
		if (next + 1 < kept)
			close_range((unsigned int)next + 1, (unsigned int)kept - 1, 0);
	}
	return true;
}

/*
 * `extra_fd` goes through the socket. To keep it in place, the kernel would copy all that is below it, and
 * after an upgrade that is every other disk's file.
 */
bool descriptors_isolate(int extra_fd)
{
	int copy = -1;

	pthread_mutex_lock(&lock);

	bool is_isolated = MAY_ISOLATE && (extra_fd < 0 || send_with(sockets[0], extra_fd, &copy) == 0) &&
			   unshare_table();

	if (extra_fd >= 0)
		receive_all(sockets[1]);
	pthread_mutex_unlock(&lock);
	if (copy >= 0 && copy != extra_fd) {
		if (is_isolated)
			dup3(copy, extra_fd, O_CLOEXEC);
		close(copy);
	}
	return is_isolated;
}

void descriptor_send(int fd, int *copy)
{
	*copy = -EMFILE; /* It stays if the main table has no room. */

	int result = send_with(sockets[1], fd, copy);

	if (result < 0)
		*copy = result;
}

void descriptors_receive(void)
{
	receive_all(sockets[0]);
}
