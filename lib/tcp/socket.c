/* Socket options. */
#include "tcp/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/macros.h"
#include "util/text.h"

int tcp_congestion_name_copy(char target[TCP_CONGESTION_NAME_SIZE], const char *name, struct error *error)
{
	if (text_copy(target, TCP_CONGESTION_NAME_SIZE, name ? name : ""))
		return 0;
	return error_set(error, -EINVAL, "congestion_control is a name of at most %d bytes, such as cubic",
			 TCP_CONGESTION_NAME_SIZE - 1);
}

int tcp_socket_set_congestion(int fd, const char *name, struct error *error)
{
	if (!name[0] || setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0)
		return 0;
	if (errno == ENOENT)
		return error_set(error, -EINVAL,
				 "the kernel has no congestion control '%s': see the sysctl "
				 "net.ipv4.tcp_available_congestion_control, or load its module",
				 name);
	if (errno == EPERM)
		return error_set(
			error, -EPERM,
			"congestion control '%s' needs CAP_NET_ADMIN: grant that, or add it to the sysctl "
			"net.ipv4.tcp_allowed_congestion_control",
			name);
	return error_set_errno(error, -errno, "cannot set the congestion control to '%s'", name);
}

int tcp_socket_prepare(int fd, const struct tcp_tuning *tuning, struct error *error)
{
	/* The buffer sizes are left alone: setting them turns the kernel's own tuning off. */
	const struct {
		int level;
		int option;
		uint32_t value;
		const char *name;
	} settings[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 1, "TCP_NODELAY" },
		{ SOL_SOCKET, SO_PRIORITY, tuning->priority, "the socket priority" },
		{ SOL_SOCKET, SO_BUSY_POLL, tuning->busy_poll_usecs, "busy_poll_usecs" },
		{ SOL_SOCKET, SO_BUSY_POLL_BUDGET, tuning->busy_poll_budget, "busy_poll_budget" },
		{ SOL_SOCKET, SO_PREFER_BUSY_POLL, tuning->prefer_busy_poll, "prefer_busy_poll" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		const uint32_t *value = &settings[i].value;

		if (*value == 0 ||
		    setsockopt(fd, settings[i].level, settings[i].option, value, sizeof(*value)) == 0)
			continue;
		if (errno == EPERM)
			return error_set(error, -EPERM,
					 "setting %s to %u needs CAP_NET_ADMIN: grant that, or leave it out",
					 settings[i].name, *value);
		return error_set_errno(error, -errno, "cannot set %s to %u", settings[i].name, *value);
	}
	return tcp_socket_set_congestion(fd, tuning->congestion_control, error);
}

int tcp_tuning_check(const struct tcp_tuning *tuning, struct error *error)
{
	if (!tuning->busy_poll_usecs && (tuning->busy_poll_budget || tuning->prefer_busy_poll))
		return error_set(error, -EINVAL,
				 "busy_poll_budget and prefer_busy_poll need busy_poll_usecs too");
	if (!tuning->busy_poll_usecs && !tuning->priority && !tuning->congestion_control[0])
		return 0;

	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot make a socket");

	int result = tcp_socket_prepare(fd, tuning, error);

	close(fd);
	return result;
}

void tcp_socket_abort(int fd)
{
	const struct linger at_once = { .l_onoff = 1, .l_linger = 0 };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
	close(fd);
}

static int read_option(int fd, int option, int fallback)
{
	int value;
	socklen_t length = sizeof(value);

	return getsockopt(fd, SOL_SOCKET, option, &value, &length) < 0 ? fallback : value;
}

uint32_t tcp_socket_napi_id(int fd)
{
	return (uint32_t)read_option(fd, SO_INCOMING_NAPI_ID, 0);
}

int tcp_socket_cpu(int fd)
{
	return read_option(fd, SO_INCOMING_CPU, -1);
}

/* TCP keeps the interface of the handshake, and tells it as the packet information that UDP would get. */
unsigned int tcp_socket_interface(int fd, int family)
{
	const bool is_ipv6 = family == AF_INET6;
	const int level = is_ipv6 ? IPPROTO_IPV6 : IPPROTO_IP;
	const int pktinfo = is_ipv6 ? IPV6_RECVPKTINFO : IP_PKTINFO;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = { 0 };
	socklen_t length = sizeof(control);
	size_t offset = is_ipv6 ? offsetof(struct in6_pktinfo, ipi6_ifindex)
				: offsetof(struct in_pktinfo, ipi_ifindex);
	unsigned int index = 0;

	setsockopt(fd, level, pktinfo, &(int){ 1 }, sizeof(int));
	if (getsockopt(fd, level, is_ipv6 ? IPV6_2292PKTOPTIONS : IP_PKTOPTIONS, control, &length) == 0)
		memcpy(&index, control + CMSG_LEN(0) + offset, sizeof(index));
	setsockopt(fd, level, pktinfo, &(int){ 0 }, sizeof(int));
	return index;
}
