/*
 * For LD_PRELOAD: makes the notices of MSG_ZEROCOPY on loopback look like those of a NIC. They never say that
 * the data was copied, and they are late for as long as the file that NOTICES_HELD_BY names exists.
 * The first one makes the file that NOTICES_SEEN_IN names.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* After <time.h>, which it needs. */
#include <linux/errqueue.h>

__attribute__((visibility("default"))) ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	static ssize_t (*real)(int, struct msghdr *, int);
	const char *file = flags & MSG_ERRQUEUE ? getenv("NOTICES_HELD_BY") : NULL;

	if (!real)
		real = dlsym(RTLD_NEXT, "recvmsg");
	if (file && access(file, F_OK) == 0) {
		errno = EAGAIN;
		return -1;
	}

	ssize_t length = real(fd, message, flags);

	if (length >= 0 && (flags & MSG_ERRQUEUE) && CMSG_FIRSTHDR(message)) {
		const char *witness = getenv("NOTICES_SEEN_IN");

		((struct sock_extended_err *)CMSG_DATA(CMSG_FIRSTHDR(message)))->ee_code = 0;
		if (witness)
			mknod(witness, S_IFREG | S_IRUSR, 0);
	}
	return length;
}
