/* The sending half of the PDU stream. */
#include "tcp/sender.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "tcp/tls.h"
#include "tcp/zerocopy.h"
#include "util/crc32c.h"

/* Each call ends in a short packet, so few are best. More would not fit the socket's buffer. */
#define BATCH_BYTES (4 * MIB)
#define ZEROCOPY_BATCH_BYTES (2 * MIB) /* Several must fit the usual limit on locked memory, 8 MiB. */
#define MAX_STAGED_PER_PDU (UINT8_MAX + NVME_TCP_DIGEST_SIZE)

void tcp_sender_init(struct tcp_sender *sender, void (*sent)(struct tcp_sender *, struct tcp_output *))
{
	*sender = (struct tcp_sender){ .alignment = 4, .sent = sent };
	list_init(&sender->queue);
}

static uint32_t digest_of(struct iov_cursor data, size_t length)
{
	uint32_t crc = 0;

	while (length > 0) {
		struct iovec piece = iov_next(&data, length);

		crc = crc32c(crc, piece.iov_base, piece.iov_len);
		length -= piece.iov_len;
	}
	return crc;
}

void tcp_sender_queue(struct tcp_sender *sender, struct tcp_output *output, struct nvme_tcp_header *header,
		      struct iov_cursor data, uint32_t data_length)
{
	bool plain = tcp_type_is_plain(header->type);
	uint32_t length = header->hlen = tcp_header_length(header->type);

	header->pdo = 0;
	header->flags &= ~(NVME_TCP_FLAG_HDGST | NVME_TCP_FLAG_DDGST);
	if (sender->digests.header && !plain) {
		header->flags |= NVME_TCP_FLAG_HDGST;
		length += NVME_TCP_DIGEST_SIZE;
	}
	if (data_length > 0 && !plain) {
		if (unlikely(sender->alignment != 4))
			length = ROUND_UP(length, sender->alignment);
		header->pdo = (uint8_t)length;
		if (sender->digests.data) {
			header->flags |= NVME_TCP_FLAG_DDGST;
			output->data_digest = to_le32(digest_of(data, data_length));
			length += NVME_TCP_DIGEST_SIZE;
		}
	}
	header->plen = to_le32(length + data_length);
	if (header->flags & NVME_TCP_FLAG_HDGST)
		output->header_digest = to_le32(crc32c(0, header, header->hlen));

	output->header = header;
	output->data = data;
	output->data_length = data_length;
	list_append(&sender->queue, &output->link);
}

void tcp_sender_queue_termination(struct tcp_sender *sender, struct tcp_termination *termination,
				  uint8_t type, struct tcp_fault fault, const void *offending,
				  size_t offending_length)
{
	termination->iov =
		(struct iovec){ termination->quoted, MIN(offending_length, sizeof(termination->quoted)) };
	if (offending_length > 0)
		memcpy(termination->quoted, offending, termination->iov.iov_len);
	termination->pdu = (struct nvme_tcp_term_req){
		.header.type = type,
		.fes = to_le16(fault.status),
		.fei = to_le32(fault.information),
	};
	tcp_sender_queue(sender, &termination->output, &termination->pdu.header,
			 (struct iov_cursor){ &termination->iov, 0 }, (uint32_t)termination->iov.iov_len);
}

static void add_segment(struct tcp_batch *batch, void *base, size_t length)
{
	struct iovec *last = &batch->iov[batch->count > 0 ? batch->count - 1 : 0];

	if (batch->count > 0 && (uint8_t *)last->iov_base + last->iov_len == base)
		last->iov_len += length;
	else
		batch->iov[batch->count++] = (struct iovec){ base, length };
	batch->bytes += length;
}

/* Adds what was just written to the stage, less what has left before. Returns the rest of `skip`. */
static size_t add_staged(struct tcp_batch *batch, size_t length, size_t skip)
{
	uint8_t *start = batch->staged_end;

	if (unlikely(skip >= length))
		return skip - length;
	batch->staged_end += length;
	add_segment(batch, start + skip, length - skip);
	return 0;
}

/* Returns the length of all that precedes the data. */
static size_t stage_header(uint8_t *stage, const struct tcp_output *output)
{
	const struct nvme_tcp_header *header = output->header;
	size_t length = header->hlen;

	/* Copies of a constant size need no call. */
	if (length == sizeof(struct nvme_tcp_data))
		memcpy(stage, header, sizeof(struct nvme_tcp_data));
	else if (length == sizeof(struct nvme_tcp_capsule_cmd))
		memcpy(stage, header, sizeof(struct nvme_tcp_capsule_cmd));
	else
		memcpy(stage, header, sizeof(struct nvme_tcp_icreq));
	if (header->flags & NVME_TCP_FLAG_HDGST) {
		*(le32 *)(stage + length) = output->header_digest;
		length += NVME_TCP_DIGEST_SIZE;
	}
	if (unlikely(header->pdo > length)) {
		memset(stage + length, 0, header->pdo - length);
		length = header->pdo;
	}
	return length;
}

/* Adds a PDU from byte `skip` on. Returns whether the batch has room for another. */
static bool add_output(struct tcp_batch *batch, const struct tcp_output *output, size_t skip)
{
	skip = add_staged(batch, stage_header(batch->staged_end, output), skip);

	size_t data_skip = MIN(skip, output->data_length);
	struct iov_cursor data = { output->data.iov, output->data.offset + data_skip };

	for (size_t left = output->data_length - data_skip; left > 0;) {
		/* One segment is kept for the digest. */
		if (batch->count >= TCP_BATCH_SEGMENTS - 1)
			return false;

		struct iovec piece = iov_next(&data, left);

		add_segment(batch, piece.iov_base, piece.iov_len);
		left -= piece.iov_len;
	}
	if (output->header->flags & NVME_TCP_FLAG_DDGST) {
		*(le32 *)batch->staged_end = output->data_digest;
		add_staged(batch, NVME_TCP_DIGEST_SIZE, skip - data_skip);
	}
	return batch->count < TCP_BATCH_SEGMENTS - 1 &&
	       batch->staged_end + MAX_STAGED_PER_PDU <= batch->stage + TCP_STAGE_SIZE;
}

static void fill_batch(struct tcp_batch *batch, const struct tcp_sender *sender, size_t limit)
{
	size_t skip = sender->first_sent;

	batch->count = 0;
	batch->bytes = 0;
	batch->staged_end = batch->stage;
	list_for_each(struct tcp_output, output, &sender->queue, link) {
		if ((unlikely(batch->bytes >= limit) && output->data_length > 0) ||
		    !add_output(batch, output, skip))
			break;
		skip = 0;
	}
}

static void retire(struct tcp_sender *sender, size_t length)
{
	struct tcp_output *output;

	sender->bytes += length;
	length += sender->first_sent;
	while ((output = list_first(&sender->queue, struct tcp_output, link)) &&
	       length >= from_le32(output->header->plen)) {
		length -= from_le32(output->header->plen);
		list_remove(&output->link);
		sender->sent(sender, output);
	}
	sender->first_sent = (uint32_t)length;
}

void tcp_sender_prepare(const struct tcp_sender *sender, struct tcp_batch *batch)
{
	fill_batch(batch, sender, 1);
}

void tcp_sender_commit(struct tcp_sender *sender, size_t length)
{
	retire(sender, length);
}

static int flush_through_tls(struct tcp_sender *sender, int fd, struct tcp_batch *batch, uint64_t end)
{
	while (!tcp_sender_is_idle(sender)) {
		if (!sender->has_backlog) {
			if (sender->bytes >= end)
				return -EINPROGRESS;
			fill_batch(batch, sender, MIN(end - sender->bytes, TLS_BATCH_SIZE));

			ssize_t length = tls_encrypt(sender->tls, batch->iov, batch->bytes);

			if (length < 0)
				return (int)length;
			sender->has_backlog = true;
			retire(sender, (size_t)length);
		}

		int result = tls_send_backlog(sender->tls, fd);

		sender->calls++;
		if (result < 0)
			return result;
		sender->has_backlog = false;
	}
	return 0;
}

static ssize_t send_batch(const struct tcp_sender *sender, int fd, struct tcp_batch *batch)
{
	const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
	struct msghdr message = { .msg_iov = batch->iov, .msg_iovlen = batch->count };

	if (unlikely(sender->zerocopy))
		return tcp_zerocopy_send(
			sender->zerocopy, fd, &message,
			(struct iovec){ batch->stage, (size_t)(batch->staged_end - batch->stage) },
			sender->bytes);
	return batch->count == 1 ? send(fd, batch->iov[0].iov_base, batch->bytes, flags)
				 : sendmsg(fd, &message, flags);
}

static OUT_OF_LINE int send_unsent(struct tcp_sender *sender, int fd)
{
	struct iovec *unsent = &sender->unsent;
	ssize_t length = send(fd, unsent->iov_base, unsent->iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (length < 0)
		return errno == EINTR ? -EAGAIN : -errno;
	*unsent = (struct iovec){ (uint8_t *)unsent->iov_base + length, unsent->iov_len - (size_t)length };
	sender->has_backlog = unsent->iov_len > 0;
	return sender->has_backlog ? -EAGAIN : 0;
}

int tcp_sender_flush_some(struct tcp_sender *sender, int fd, size_t limit)
{
	uint64_t end = sender->bytes + limit;
	struct tcp_batch batch;

	if (unlikely(sender->tls))
		return flush_through_tls(sender, fd, &batch, end);
	if (unlikely(sender->has_backlog)) {
		int result = send_unsent(sender, fd);

		if (result < 0)
			return result;
	}
	while (!tcp_sender_is_idle(sender)) {
		if (sender->bytes >= end)
			return -EINPROGRESS;
		fill_batch(&batch, sender,
			   MIN(end - sender->bytes, sender->zerocopy ? ZEROCOPY_BATCH_BYTES : BATCH_BYTES));

		ssize_t length = send_batch(sender, fd, &batch);

		sender->calls++;
		if (length < 0)
			return errno == EINTR ? -EAGAIN : -errno;
		retire(sender, (size_t)length);
		if ((size_t)length < batch.bytes)
			return -EAGAIN;
	}
	return 0;
}

int tcp_sender_flush(struct tcp_sender *sender, int fd)
{
	return tcp_sender_flush_some(sender, fd, SIZE_MAX / 2);
}

size_t tcp_sender_copy_unsent(const struct tcp_sender *sender, uint8_t *target)
{
	size_t total = sender->unsent.iov_len;
	size_t skip = sender->first_sent;
	struct tcp_batch batch;

	if (target && total > 0)
		memcpy(target, sender->unsent.iov_base, total);
	list_for_each(struct tcp_output, output, &sender->queue, link) {
		for (; skip < from_le32(output->header->plen); skip += batch.bytes) {
			batch.count = batch.bytes = 0;
			batch.staged_end = batch.stage;
			add_output(&batch, output, skip);
			if (target)
				iov_gather(&(struct iov_cursor){ batch.iov, 0 }, target + total, batch.bytes);
			total += batch.bytes;
		}
		skip = 0;
	}
	return total;
}

struct tcp_output *tcp_sender_take_back(struct tcp_sender *sender)
{
	return list_pop(&sender->queue, struct tcp_output, link);
}
