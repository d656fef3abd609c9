/*
 * Preloaded, it strikes at one message of an upgrade, in whichever process sends that. The test asks for it
 * by making a file in $HEDDLE_UPGRADE_FAULTS, named by the fault and the message's number. Each file strikes
 * once.
 */
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

struct header {
	char magic[8];
	uint32_t version;
	uint32_t message;
};

static bool is_asked_for(const char *fault, const struct header *header)
{
	char path[PATH_MAX];

	if (!header)
		return false;
	snprintf(path, sizeof(path), "%s/%s-%u", getenv("HEDDLE_UPGRADE_FAULTS"), fault, header->message);
	return unlink(path) == 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved. */
__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	const struct iovec *first = message->msg_iovlen == 1 ? message->msg_iov : NULL;
	bool is_header = first && first->iov_len >= sizeof(struct header) &&
			 memcmp(first->iov_base, "heddleHO", 8) == 0;
	struct header *header = is_header ? first->iov_base : NULL;

	if (is_asked_for("kill-before", header))
		kill(getpid(), SIGKILL);
	if (is_asked_for("stop-before", header))
		kill(getpid(), SIGSTOP);
	if (is_asked_for("version", header))
		header->version += 1000;

	bool dies = is_asked_for("kill-after", header);
	ssize_t result = syscall(SYS_sendmsg, fd, message, flags);

	if (dies)
		kill(getpid(), SIGKILL);
	return result;
}
