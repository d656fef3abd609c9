/* TCP has no SO_PEERCRED, so the peer's socket is looked up with sock_diag(7), which needs no privilege. */
#include "nvmf/loopback.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "util/text.h"

/* In every network namespace. It finds sockets that are bound to `lo` as well as those bound to none. */
#define LOOPBACK_IFINDEX 1

/* Linux has answered by the time that send() returns. The attributes behind the answer are cut off. */
static int query(uint8_t family, const struct inet_diag_sockid *id, uid_t *user)
{
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {
		{ .nlmsg_len = sizeof(request),
		  .nlmsg_type = SOCK_DIAG_BY_FAMILY,
		  .nlmsg_flags = NLM_F_REQUEST },
		{ .sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .id = *id },
	};
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg body;
	} reply = { 0 };
	int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
	int result = 0;

	if (fd < 0)
		return -errno;
	if (send(fd, &request, sizeof(request), 0) < 0 || recv(fd, &reply, sizeof(reply), 0) < 0)
		result = -errno;
	/* A socket that its user has closed shows as root's, and one that is gone may find a listener. */
	else if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state != TCP_ESTABLISHED)
		result = -ENOENT;
	else
		*user = reply.body.idiag_uid;
	close(fd);
	return result;
}

void loopback_prepare(void)
{
	query(AF_INET, &(struct inet_diag_sockid){ 0 }, &(uid_t){ 0 });
}

int loopback_find_user(const struct nvme_address *local, const struct nvme_address *peer, uid_t *user)
{
	uint8_t family = local->adrfam == NVME_ADRFAM_IPV6 ? AF_INET6 : AF_INET;
	struct inet_diag_sockid id = { .idiag_if = LOOPBACK_IFINDEX,
				       .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } };
	uint64_t peer_port;
	uint64_t local_port;

	if (local->trtype != NVME_TRTYPE_TCP || inet_pton(family, peer->traddr, id.idiag_src) != 1 ||
	    inet_pton(family, local->traddr, id.idiag_dst) != 1 ||
	    !text_to_number(peer->trsvcid, UINT16_MAX, &peer_port) ||
	    !text_to_number(local->trsvcid, UINT16_MAX, &local_port))
		return -ENOENT;
	id.idiag_sport = htons((uint16_t)peer_port);
	id.idiag_dport = htons((uint16_t)local_port);
	return query(family, &id, user);
}
