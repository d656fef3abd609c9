/* A message is a header, the bytes of its image, and one byte for each batch of its descriptors. */
#include "control/upgrade/channel.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/clock.h"

#define MAGIC "heddleHO"
#define BATCH 253U /* SCM_MAX_FD of Linux. */
#define MAX_DESCRIPTORS (1U << 24)

/* Every version begins with the first two members. */
struct header {
	char magic[8];
	uint32_t version;
	uint32_t message;
	uint64_t size;
	uint64_t fd_count;
};

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(BATCH * sizeof(int))];
};

static int await(int fd, short event, uint64_t deadline)
{
	uint64_t now = clock_now();

	if (now >= deadline)
		return -ETIMEDOUT;
	poll(&(struct pollfd){ .fd = fd, .events = event }, 1,
	     (int)MIN((deadline - now) / MILLISECOND + 1, INT_MAX));
	return 0;
}

/* One system call that has moved something. Returns how much, or a negative errno. */
static ssize_t transfer(int fd, struct msghdr *message, short event, uint64_t deadline)
{
	for (;;) {
		ssize_t length = event == POLLOUT ? sendmsg(fd, message, MSG_DONTWAIT | MSG_NOSIGNAL)
						  : recvmsg(fd, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

		if (length > 0)
			return length;
		if (length == 0 || errno == ECONNRESET)
			return -EPIPE;
		if (errno != EAGAIN && errno != EINTR)
			return -errno;
		if (await(fd, event, deadline) < 0)
			return -ETIMEDOUT;
	}
}

static int transfer_all(int fd, void *bytes, size_t size, short event, uint64_t deadline)
{
	for (size_t done = 0; done < size;) {
		struct iovec rest = { (uint8_t *)bytes + done, size - done };
		ssize_t length =
			transfer(fd, &(struct msghdr){ .msg_iov = &rest, .msg_iovlen = 1 }, event, deadline);

		if (length < 0)
			return (int)length;
		done += (size_t)length;
	}
	return 0;
}

static int transfer_batch(int fd, int *fds, size_t count, short event, uint64_t deadline)
{
	size_t size = count * sizeof(int);
	union rights rights = { .room = { 0 } };
	struct iovec byte = { &(char){ 0 }, 1 };
	struct msghdr message = {
		.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = CMSG_SPACE(size)
	};

	if (event == POLLOUT) {
		rights.header.cmsg_len = CMSG_LEN(size);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(rights.room + CMSG_LEN(0), fds, size);
	}

	ssize_t length = transfer(fd, &message, event, deadline);

	if (length < 0 || event == POLLOUT)
		return (int)MIN(length, 0);
	if (message.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	if (rights.header.cmsg_type != SCM_RIGHTS || rights.header.cmsg_len != CMSG_LEN(size))
		return -EBADMSG;
	memcpy(fds, rights.room + CMSG_LEN(0), size);
	return 0;
}

static int transfer_image(int fd, struct handover_image *image, short event, uint64_t deadline)
{
	int result = transfer_all(fd, image->bytes, image->size, event, deadline);

	for (size_t done = 0; result == 0 && done < image->fd_count; done += BATCH)
		result = transfer_batch(fd, image->fds + done, MIN(image->fd_count - done, BATCH), event,
					deadline);
	return result;
}

static int explain(int code, struct error *error)
{
	if (code == -ETIMEDOUT)
		return error_set(error, code, "it did not answer in time");
	return code < 0 ? error_set_errno(error, code, "the hand-over broke off") : 0;
}

int channel_send(int fd, enum channel_message message, const struct handover *items, uint64_t deadline,
		 struct error *error)
{
	struct handover_image image = { 0 };
	int result = items ? handover_pack(items, &image) : 0;
	struct header header = { .version = HANDOVER_VERSION,
				 .message = message,
				 .size = image.size,
				 .fd_count = image.fd_count };

	memcpy(header.magic, MAGIC, sizeof(header.magic));
	if (result == 0)
		result = transfer_all(fd, &header, sizeof(header), POLLOUT, deadline);
	if (result == 0)
		result = transfer_image(fd, &image, POLLOUT, deadline);
	handover_image_free(&image);
	return explain(result, error);
}

static int receive_items(int fd, const struct header *header, struct handover *items, uint64_t deadline)
{
	if (header->size > SSIZE_MAX || header->fd_count > MAX_DESCRIPTORS)
		return -EBADMSG;

	struct handover_image image = { malloc(header->size + 1), header->size,
					malloc((header->fd_count + 1) * sizeof(int)), header->fd_count };

	if (!image.bytes || !image.fds) {
		free(image.bytes);
		free(image.fds);
		return -ENOMEM;
	}
	memset(image.fds, -1, image.fd_count * sizeof(int));

	int result = transfer_image(fd, &image, POLLIN, deadline);

	if (result == 0)
		result = handover_unpack(items, &image);
	for (size_t i = 0; i < image.fd_count; i++) {
		if (image.fds[i] >= 0)
			close(image.fds[i]);
	}
	handover_image_free(&image);
	return result;
}

static int check_header(const struct header *header, enum channel_message expected, struct error *error)
{
	if (memcmp(header->magic, MAGIC, sizeof(header->magic)) != 0)
		return explain(-EBADMSG, error);
	if (header->version != HANDOVER_VERSION)
		return error_set(
			error, -EPROTONOSUPPORT,
			"it has hand-over version %u, and this process has version %d. Restart the target "
			"instead; hosts will reconnect",
			header->version, HANDOVER_VERSION);
	return header->message == expected || header->message == CHANNEL_REFUSAL ? 0
										 : explain(-EPROTO, error);
}

int channel_receive(int fd, enum channel_message expected, struct handover *items, uint64_t deadline,
		    struct error *error)
{
	struct handover own;
	struct header header;

	if (explain(transfer_all(fd, &header, sizeof(header), POLLIN, deadline), error) < 0 ||
	    check_header(&header, expected, error) < 0)
		return error->code;
	handover_init(&own);

	bool is_refusal = header.message == CHANNEL_REFUSAL;
	int result =
		explain(receive_items(fd, &header, items && !is_refusal ? items : &own, deadline), error);
	const struct handover_item *reason = handover_find(&own, "reason");

	if (result == 0 && is_refusal)
		result = error_set(error, -ECANCELED, "it refuses: %.*s",
				   reason ? (int)MIN(reason->size, ERROR_MESSAGE_SIZE) : 0,
				   reason ? (const char *)reason->data : "");
	handover_clear(&own);
	return result;
}

bool channel_has_input(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

void channel_refuse(int fd, const char *reason)
{
	struct handover items;
	struct error unused;

	handover_init(&items);
	handover_add(&items, reason, strlen(reason), "reason");
	channel_send(fd, CHANNEL_REFUSAL, &items, clock_now() + SECOND, &unused);
	handover_clear(&items);
}
