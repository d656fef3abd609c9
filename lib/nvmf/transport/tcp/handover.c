/*
 * A connection in a hand-over: where its stream stands, the bytes that it has yet to send, and the commands
 * that have not started. The new process takes those as if they had just come. One that has sent its R2T
 * keeps its transfer tag, and gathers the rest of its data in the connection's own memory before the core
 * sees it.
 */
#include <errno.h>
#include <stdlib.h>

#include "nvmf/transport/tcp/connection.h"
#include "util/handover.h"

#define MAX_SLOTS (UINT16_MAX + 1U)
#define MAX_ALIGNMENT 128

/* The unsent bytes follow, and then the commands. */
struct connection_record {
	uint64_t unsent;
	uint32_t slot_count;
	uint32_t commands;
	uint32_t zerocopy_next;
	uint32_t alignment;
	uint32_t padding_left;
	uint32_t data_length;
	uint32_t data_left;
	uint32_t crc;
	uint32_t collected_length;
	uint8_t receiver_state;
	uint8_t is_open;
	uint8_t header_digest;
	uint8_t data_digest;
	uint8_t collected[sizeof(union nvme_tcp_pdu)];
};

enum saved_state {
	SAVED_WHOLE, /* With its data, if that has come. */
	SAVED_FETCHING,
	SAVED_IN_CAPSULE,
};

/* Its data follows, as far as it has come. */
struct command_record {
	struct nvme_command command;
	uint32_t index;
	uint32_t data_size;
	uint16_t fault;
	uint8_t state; /* enum saved_state */
	uint8_t is_counted;
	uint8_t is_receiving;
	uint8_t has_partner; /* It is a first half, and the next record is its second. */
	uint8_t reserved[2];
};

_Static_assert(HANDOVER_VERSION == 2 && sizeof(struct connection_record) == 176 &&
		       sizeof(struct command_record) == 80,
	       "the layout belongs to the version");

enum queue_readiness connection_readiness(const struct queue *queue)
{
	const struct connection *connection = connection_of(queue);

	for (uint32_t i = 0; i < connection->slots_touched; i++) {
		if (connection->slots[i].state == SLOT_IN_CORE &&
		    request_has_started(&connection->slots[i].request))
			return QUEUE_HAS_STARTED_COMMANDS;
	}
	if (connection->peer_has_left ||
	    (connection->zerocopy && !tcp_zerocopy_is_idle(connection->zerocopy)) ||
	    (connection->tls && !tcp_sender_is_idle(&connection->sender)))
		return QUEUE_WAITS_FOR_HOST;
	return QUEUE_IS_READY;
}

/* Saving */

static const struct slot *partner_of(const struct slot *slot)
{
	if (slot->is_restored || !slot->request.fused_partner)
		return slot->is_restored ? slot->partner : NULL;
	return slot_of(slot->request.fused_partner);
}

static uint32_t data_present(const struct connection *connection, const struct slot *slot)
{
	const struct tcp_receiver *receiver = &connection->receiver;
	const struct request *request = &slot->request;

	if (slot->state == SLOT_FETCHING)
		return slot->received - (slot == connection->receiving ? receiver->data_left : 0);
	if (slot->fault || request->iov_count == 0)
		return 0;
	return slot->state == SLOT_IN_CAPSULE ? receiver->data_length - receiver->data_left : request->length;
}

static void write_command(const struct connection *connection, const struct slot *slot, bool has_partner,
			  struct handover_writer *writer)
{
	struct command_record record = {
		.command = slot->request.command,
		.index = (uint32_t)(slot - connection->slots),
		.data_size = data_present(connection, slot),
		.fault = (uint16_t)slot->fault,
		.state = slot->state == SLOT_IN_CAPSULE ? SAVED_IN_CAPSULE
			 : slot->state == SLOT_FETCHING ? SAVED_FETCHING
							: SAVED_WHOLE,
		.is_counted = slot->is_restored ? slot->is_counted : slot->state > SLOT_PARKED,
		.is_receiving = slot == connection->receiving,
		.has_partner = has_partner,
	};
	/* A capsule's data begins before the part that its SGL names. */
	const struct iovec *iov = slot->state == SLOT_IN_CAPSULE && !slot->request.allocation.buffers
					  ? &slot->request.iov[1]
					  : slot->request.iov;

	handover_write(writer, &record, sizeof(record));

	void *room = handover_reserve(writer, record.data_size);

	if (room && record.data_size > 0)
		iov_gather(&(struct iov_cursor){ iov, 0 }, room, record.data_size);
}

/* A first half must be followed by its second, wherever that is. Returns the number of records. */
static uint32_t write_commands(const struct connection *connection, struct handover_writer *writer)
{
	const struct request *first_fused = connection->queue.first_fused;
	uint32_t count = 0;

	for (const struct slot *slot = connection->slots;
	     slot < connection->slots + connection->slots_touched; slot++) {
		if ((slot->state != SLOT_FETCHING && slot->state != SLOT_IN_CORE &&
		     !(slot->state == SLOT_PARKED && partner_of(slot))) ||
		    &slot->request == first_fused)
			continue;

		const struct slot *partner = partner_of(slot);

		if (partner && (slot->request.command.flags & NVME_FUSE) != NVME_FUSE_FIRST)
			continue;
		write_command(connection, slot, partner, writer);
		if (partner)
			write_command(connection, partner, false, writer);
		count += partner ? 2 : 1;
	}
	if (first_fused)
		write_command(connection, slot_of(first_fused), false, writer);
	count += first_fused != NULL;
	list_for_each(struct slot, slot, &connection->parked, request.link) {
		write_command(connection, slot, false, writer);
		count++;
	}
	if (!connection->receiving || connection->receiving->state != SLOT_IN_CAPSULE)
		return count;
	write_command(connection, connection->receiving, false, writer);
	return count + 1;
}

int connection_save(const struct queue *queue, struct handover_writer *writer)
{
	const struct connection *connection = connection_of(queue);
	const struct tcp_receiver *receiver = &connection->receiver;
	struct connection_record record = {
		.unsent = tcp_sender_copy_unsent(&connection->sender, NULL),
		.slot_count = connection->slots_touched,
		.zerocopy_next =
			connection->zerocopy ? connection->zerocopy->next : connection->zerocopy_next,
		.alignment = connection->sender.alignment,
		.padding_left = receiver->padding_left,
		.data_length = receiver->data_length,
		.data_left = receiver->data_left,
		.crc = receiver->crc,
		.collected_length = receiver->collected_length,
		.receiver_state = (uint8_t)receiver->state,
		.is_open = connection->state == CONNECTION_OPEN,
		.header_digest = receiver->digests.header,
		.data_digest = receiver->digests.data,
	};
	void *place = handover_reserve(writer, sizeof(record));
	void *unsent = handover_reserve(writer, record.unsent);

	record.commands = write_commands(connection, writer);
	memcpy(record.collected, receiver->collected, receiver->collected_length);
	if (place) {
		memcpy(place, &record, sizeof(record));
		tcp_sender_copy_unsent(&connection->sender, unsent);
	}
	return connection->watch.fd;
}

/* Restoring */

static bool is_sound(const struct connection_record *record)
{
	bool is_in_data = record->receiver_state != TCP_IN_HEADER;

	return record->slot_count <= MAX_SLOTS && record->commands <= record->slot_count &&
	       record->alignment >= 4 && record->alignment <= MAX_ALIGNMENT && record->alignment % 4 == 0 &&
	       record->receiver_state <= TCP_IN_DIGEST && record->data_left <= record->data_length &&
	       record->collected_length < sizeof(record->collected) &&
	       (record->is_open || (record->commands == 0 && !is_in_data)) &&
	       (!is_in_data || (record->receiver_state == TCP_IN_DIGEST) == (record->data_left == 0)) &&
	       (!is_in_data || record->collected_length <
				       (record->receiver_state == TCP_IN_DIGEST ? NVME_TCP_DIGEST_SIZE : 1));
}

static size_t room_for(const struct command_record *record)
{
	if (record->state == SAVED_IN_CAPSULE || (record->state == SAVED_WHOLE && record->data_size == 0))
		return 0;
	return ROUND_UP((size_t)from_le32(record->command.dptr.sgl.length), BDEV_SMALL_BUFFER);
}

/* The memory for the unsent bytes and the commands' data. */
static bool measure(const struct connection_record *record, struct handover_reader reader, size_t *size)
{
	struct command_record command;

	if (!handover_skip(&reader, record->unsent))
		return false;
	*size = ROUND_UP(record->unsent, BDEV_SMALL_BUFFER);
	for (uint32_t i = 0; i < record->commands; i++) {
		if (!handover_read(&reader, &command, sizeof(command)) ||
		    !handover_skip(&reader, command.data_size) || command.state > SAVED_IN_CAPSULE ||
		    room_for(&command) > TARGET_MAX_IO_SIZE)
			return false;
		*size += room_for(&command);
	}
	return reader.left == 0;
}

static void restore_stream(struct connection *connection, const struct connection_record *record)
{
	struct tcp_receiver *receiver = &connection->receiver;

	connection->state = record->is_open ? CONNECTION_OPEN : CONNECTION_NEW;
	connection->is_paused = connection->is_detached = true;
	connection->zerocopy_next = record->zerocopy_next;
	if (connection->zerocopy)
		connection->zerocopy->oldest = connection->zerocopy->next = record->zerocopy_next;
	connection->sender.alignment = record->alignment;
	receiver->digests = connection->sender.digests =
		(struct tcp_digests){ record->header_digest != 0, record->data_digest != 0 };
	receiver->state = record->receiver_state;
	receiver->padding_left = record->padding_left;
	receiver->data_length = record->data_length;
	receiver->data_left = record->data_left;
	receiver->crc = record->crc;
	receiver->collected_length = record->collected_length;
	memcpy(receiver->collected, record->collected, sizeof(receiver->collected));
}

static bool restore_capsule(struct connection *connection, struct slot *slot,
			    const struct command_record *record, const void *data)
{
	struct tcp_receiver *receiver = &connection->receiver;

	if (!record->is_receiving || receiver->data_length > connection->in_capsule_stride)
		return false;
	slot->state = SLOT_IN_CAPSULE;
	slot->fault = request_check_in_capsule(&record->command.dptr.sgl, receiver->data_length);
	if (slot->fault)
		return true;
	if (record->data_size != receiver->data_length - receiver->data_left)
		return false;
	tcp_io_use_own_room(connection, slot, receiver->data_length);
	iov_scatter(&receiver->destination, data, record->data_size);
	return true;
}

static bool restore_fetch(struct connection *connection, struct slot *slot,
			  const struct command_record *record)
{
	struct tcp_receiver *receiver = &connection->receiver;
	uint64_t announced = (uint64_t)record->data_size + (record->is_receiving ? receiver->data_left : 0);

	if (announced + !record->is_receiving > slot->request.length)
		return false;
	slot->state = SLOT_FETCHING;
	slot->received = (uint32_t)announced;
	if (record->is_receiving)
		tcp_receiver_deliver_to(receiver,
					(struct iov_cursor){ slot->request.iov, record->data_size });
	return true;
}

/* Returns its slot, or NULL if the record is damaged. */
static struct slot *restore_command(struct connection *connection, const struct command_record *record,
				    const void *data, uint8_t **room)
{
	struct slot *slot =
		record->index < connection->slots_touched ? &connection->slots[record->index] : NULL;

	if (!slot || slot->state != SLOT_FREE ||
	    (record->is_receiving && (connection->receiving || connection->receiver.state == TCP_IN_HEADER)))
		return NULL;
	connection->slots_busy++;
	slot->request.command = record->command;
	slot->request.length = from_le32(record->command.dptr.sgl.length);
	slot->fault = (enum nvme_status)record->fault;
	slot->waiting_since = runtime_control()->now;
	if (record->is_receiving)
		connection->receiving = slot;
	if (record->state == SAVED_IN_CAPSULE)
		return restore_capsule(connection, slot, record, data) ? slot : NULL;
	slot->is_restored = true;
	slot->is_counted = record->is_counted;
	if (record->data_size > slot->request.length)
		return NULL;
	if (room_for(record) > 0) {
		slot->request.iov[0] =
			(struct iovec){ memcpy(*room, data, record->data_size), slot->request.length };
		slot->request.iov_count = 1;
		*room += room_for(record);
	}
	if (record->state == SAVED_FETCHING)
		return restore_fetch(connection, slot, record) ? slot : NULL;
	slot->state = SLOT_PARKED;
	return !record->is_receiving && (record->data_size == 0 || record->data_size == slot->request.length)
		       ? slot
		       : NULL;
}

/* A half whose partner still gathers its data is on no list. */
static bool place_pair(struct connection *connection, struct slot *first, struct slot *second)
{
	if ((first->request.command.flags & NVME_FUSE) != NVME_FUSE_FIRST ||
	    (second->request.command.flags & NVME_FUSE) != NVME_FUSE_SECOND || !first->is_restored ||
	    !second->is_restored)
		return false;
	if (first->state == SLOT_PARKED && second->state == SLOT_PARKED) {
		list_append(&connection->parked, &first->request.link);
		list_append(&connection->parked, &second->request.link);
	} else {
		first->partner = second;
		second->partner = first;
	}
	return true;
}

static bool restore_commands(struct connection *connection, uint32_t count, struct handover_reader *reader,
			     uint8_t *room)
{
	struct slot *first = NULL;
	struct command_record record;

	for (uint32_t i = 0; i < count && handover_read(reader, &record, sizeof(record)); i++) {
		struct slot *slot =
			restore_command(connection, &record, handover_skip(reader, record.data_size), &room);

		if (!slot || (first && (record.has_partner || !place_pair(connection, first, slot))))
			return false;
		if (!first && !record.has_partner && slot->state == SLOT_PARKED)
			list_append(&connection->parked, &slot->request.link);
		first = record.has_partner ? slot : NULL;
	}
	for (uint32_t i = connection->slots_touched; i-- > 0;) {
		struct slot *slot = &connection->slots[i];

		slot->request.queue = &connection->queue;
		if (slot->state == SLOT_FREE) {
			slot->next_free = connection->free_slots;
			connection->free_slots = slot;
		}
	}
	return !first && (connection->receiving || connection->receiver.state == TCP_IN_HEADER);
}

static int fill(struct connection *connection, const struct connection_record *record,
		struct handover_reader *reader, size_t size)
{
	const void *unsent = handover_skip(reader, record->unsent);

	restore_stream(connection, record);
	if (size > 0) {
		connection->restored = (struct iovec){ queue_map_slots(size), size };
		if (!connection->restored.iov_base)
			return -ENOMEM;
	}

	uint8_t *room = connection->restored.iov_base;

	if (record->unsent > 0) {
		tcp_sender_set_unsent(&connection->sender, memcpy(room, unsent, record->unsent),
				      record->unsent);
		room += ROUND_UP(record->unsent, BDEV_SMALL_BUFFER);
	}
	connection->slots_touched = record->commands > 0 ? record->slot_count : 0;
	return restore_commands(connection, record->commands, reader, room) ? 0 : -EBADMSG;
}

int connection_restore(struct port *port, struct handover_reader *reader, int fd, struct queue **queue)
{
	struct connection_record record;
	size_t size;

	if (!handover_read(reader, &record, sizeof(record)) || !is_sound(&record) ||
	    !measure(&record, *reader, &size))
		return -EBADMSG;

	struct connection *connection = connection_create_with_slots(
		container_of(port->transport, struct tcp_transport, transport), fd, record.slot_count);
	int result = connection ? fill(connection, &record, reader, size) : -ENOMEM;

	if (result == 0)
		*queue = &connection->queue;
	else if (connection)
		connection_free(&connection->queue);
	return result;
}
