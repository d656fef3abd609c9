/* Which sends use MSG_ZEROCOPY, and which of those the kernel has yet to complete. */
#include "tcp/zerocopy.h"
#include "util/defaults.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* After <time.h>, which it needs. */
#include <linux/errqueue.h>

#define SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL)
#define PAUSE_AFTER_REFUSAL 16

struct tcp_zerocopy *tcp_zerocopy_create(int fd, uint32_t threshold)
{
	const int on = 1;

	/* Without this option the kernel ignores the flag, and no notice would ever come. */
	if (setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof(on)) < 0)
		return NULL;

	struct tcp_zerocopy *zerocopy = malloc(sizeof(*zerocopy));

	if (!zerocopy)
		return NULL;
	memset(zerocopy, 0, offsetof(struct tcp_zerocopy, pending));
	zerocopy->allowance = UINT32_MAX;
	zerocopy->threshold = threshold ? threshold : TCP_ZEROCOPY_DEFAULT_THRESHOLD;
	return zerocopy;
}

static bool is_within(const struct iovec *segment, struct iovec stage)
{
	return (uintptr_t)segment->iov_base - (uintptr_t)stage.iov_base < stage.iov_len;
}

static bool is_worth_zerocopy(const struct tcp_zerocopy *zerocopy, const struct msghdr *message,
			      struct iovec stage)
{
	size_t bytes = 0;
	uint32_t pdus = 1; /* One of which only the digest is left gets a mark too. */
	bool was_data = false;

	for (size_t i = 0; i < message->msg_iovlen; i++) {
		bool is_data = !is_within(&message->msg_iov[i], stage);

		bytes += is_data ? message->msg_iov[i].iov_len : 0;
		pdus += is_data && !was_data;
		was_data = is_data;
	}
	return bytes >= zerocopy->threshold && pdus <= zerocopy->allowance;
}

/* Points the message at a copy of the stage in the ring, if that has room. Sets where the copy ends. */
static bool move_stage(struct tcp_zerocopy *zerocopy, struct msghdr *message, struct iovec stage,
		       uint64_t *end)
{
	if (tcp_zerocopy_is_idle(zerocopy))
		zerocopy->ring_start = zerocopy->ring_end = 0;

	uint64_t start = zerocopy->ring_end;

	if (start % TCP_ZEROCOPY_RING_SIZE + stage.iov_len > TCP_ZEROCOPY_RING_SIZE)
		start = ROUND_UP(start, TCP_ZEROCOPY_RING_SIZE);
	*end = start + stage.iov_len;
	if (*end - zerocopy->ring_start > TCP_ZEROCOPY_RING_SIZE)
		return false;

	uint8_t *copy = zerocopy->ring + start % TCP_ZEROCOPY_RING_SIZE;

	memcpy(copy, stage.iov_base, stage.iov_len);
	for (size_t i = 0; i < message->msg_iovlen; i++) {
		struct iovec *segment = &message->msg_iov[i];

		if (is_within(segment, stage))
			segment->iov_base = copy + ((uint8_t *)segment->iov_base - (uint8_t *)stage.iov_base);
	}
	return true;
}

static bool may_use_zerocopy(struct tcp_zerocopy *zerocopy)
{
	if (zerocopy->pause > 0) {
		zerocopy->pause--;
		return false;
	}
	return !zerocopy->is_stopped && zerocopy->next - zerocopy->oldest < TCP_ZEROCOPY_MAX_PENDING;
}

ssize_t tcp_zerocopy_send(struct tcp_zerocopy *zerocopy, int fd, struct msghdr *message, struct iovec stage,
			  uint64_t position)
{
	struct tcp_pending_send entry = { .start = position };

	if (!may_use_zerocopy(zerocopy) || !is_worth_zerocopy(zerocopy, message, stage) ||
	    !move_stage(zerocopy, message, stage, &entry.ring_end))
		return sendmsg(fd, message, SEND_FLAGS);

	ssize_t length = sendmsg(fd, message, SEND_FLAGS | MSG_ZEROCOPY);

	/* EFAULT is for memory that can be read but not pinned, such as a device's. */
	if (length < 0 && (errno == ENOBUFS || errno == ENOMEM || errno == EFAULT)) {
		counter_add(&zerocopy->stats->refusals, 1);
		zerocopy->pause = PAUSE_AFTER_REFUSAL;
		return sendmsg(fd, message, SEND_FLAGS);
	}
	/* The kernel numbers every call that has taken something, and no other. */
	if (length > 0) {
		zerocopy->pending[zerocopy->next++ % TCP_ZEROCOPY_MAX_PENDING] = entry;
		zerocopy->ring_end = entry.ring_end;
		zerocopy->pending_end = position + (uint64_t)length;
		counter_add(&zerocopy->stats->sends, 1);
		counter_add(&zerocopy->stats->bytes, (uint64_t)length);
		counter_add(&zerocopy->stats->outstanding, 1);
	}
	return length;
}

uint64_t tcp_zerocopy_retire(struct tcp_zerocopy *zerocopy, const struct tcp_output *output)
{
	uint64_t data_start = zerocopy->retired_end + output->header->pdo;

	zerocopy->retired_end += from_le32(output->header->plen);
	if (output->data_length == 0 || data_start >= zerocopy->pending_end)
		return 0;
	return zerocopy->retired_end;
}

void tcp_zerocopy_note(struct tcp_zerocopy *zerocopy, uint32_t first, uint32_t last, bool were_copied)
{
	/* That late copy costs more than one in the send, and the route will stay as it is. */
	if (were_copied && !zerocopy->is_stopped) {
		zerocopy->is_stopped = true;
		counter_add(&zerocopy->stats->stops, 1);
	}
	for (uint32_t number = zerocopy->oldest; number != zerocopy->next; number++) {
		if (number - first <= last - first)
			zerocopy->pending[number % TCP_ZEROCOPY_MAX_PENDING].is_returned = true;
	}
	while (!tcp_zerocopy_is_idle(zerocopy)) {
		const struct tcp_pending_send *entry =
			&zerocopy->pending[zerocopy->oldest % TCP_ZEROCOPY_MAX_PENDING];

		if (!entry->is_returned)
			break;
		zerocopy->ring_start = entry->ring_end;
		zerocopy->oldest++;
		counter_set(&zerocopy->stats->outstanding, counter_get(&zerocopy->stats->outstanding) - 1);
	}
}

static bool is_notice(const struct cmsghdr *header)
{
	return (header->cmsg_level == SOL_IP && header->cmsg_type == IP_RECVERR) ||
	       (header->cmsg_level == SOL_IPV6 && header->cmsg_type == IPV6_RECVERR);
}

void tcp_zerocopy_collect(struct tcp_zerocopy *zerocopy, int fd)
{
	while (!tcp_zerocopy_is_idle(zerocopy)) {
		struct sock_extended_err notice;
		_Alignas(struct cmsghdr) char
			control[CMSG_SPACE(sizeof(notice) + sizeof(struct sockaddr_in6))];
		struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };

		if (recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0)
			return;

		struct cmsghdr *header = CMSG_FIRSTHDR(&message);

		if (!header || !is_notice(header))
			continue;
		memcpy(&notice, CMSG_DATA(header), sizeof(notice));
		if (notice.ee_origin == SO_EE_ORIGIN_ZEROCOPY)
			tcp_zerocopy_note(zerocopy, notice.ee_info, notice.ee_data,
					  notice.ee_code & SO_EE_CODE_ZEROCOPY_COPIED);
	}
}

bool tcp_zerocopy_abort(struct tcp_zerocopy *zerocopy, int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	tcp_zerocopy_collect(zerocopy, fd);
	/* This drops all that TCP holds, as a close without linger would, and keeps the error queue. */
	if (!tcp_zerocopy_is_idle(zerocopy) && connect(fd, &nowhere, sizeof(nowhere)) == 0)
		tcp_zerocopy_collect(zerocopy, fd);
	return tcp_zerocopy_is_idle(zerocopy);
}
