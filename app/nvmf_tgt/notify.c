/* The protocol of sd_notify(3) is one datagram; libsystemd would bring five more libraries for it. */
#include "notify.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/log.h"
#include "util/text.h"

/* While the machine boots, the manager's queue may be full for a moment. */
#define TIMEOUT_SECONDS 5

static int send_state(const char *path, const char *state)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval timeout = { .tv_sec = TIMEOUT_SECONDS };
	socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));

	if (!text_copy(address.sun_path, sizeof(address.sun_path), path))
		return -ENAMETOOLONG;
	if (path[0] == '@')
		address.sun_path[0] = '\0';

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));

	int result = sendto(fd, state, strlen(state), 0, (struct sockaddr *)&address, size) < 0 ? -errno : 0;

	close(fd);
	return result;
}

static void notify(const char *state)
{
	const char *path = getenv("NOTIFY_SOCKET");
	int result = path && *path ? send_state(path, state) : 0;

	if (result < 0)
		log_warning("cannot send %s to NOTIFY_SOCKET %s: %s", state, path, strerror(-result));
}

void notify_ready(void)
{
	notify("READY=1");
}

void notify_stopping(void)
{
	notify("STOPPING=1");
}

void notify_main_pid(pid_t pid)
{
	char state[32];

	snprintf(state, sizeof(state), "MAINPID=%d", pid);
	notify(state);
}
