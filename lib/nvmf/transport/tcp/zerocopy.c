/* Commands whose data was sent with MSG_ZEROCOPY. Other connections never come here. */
#include "nvmf/transport/tcp/connection.h"

/* NULL for a PDU that is part of the connection. */
static struct slot *slot_with(const struct connection *connection, const struct tcp_output *output)
{
	size_t index = ((uintptr_t)output - (uintptr_t)connection->slots) / sizeof(struct slot);

	return index < connection->slot_count ? &connection->slots[index] : NULL;
}

void zerocopy_on_sent(struct tcp_sender *sender, struct tcp_output *output)
{
	struct connection *connection = container_of(sender, struct connection, sender);
	uint64_t mark = tcp_zerocopy_retire(connection->zerocopy, output);
	struct slot *slot = slot_with(connection, output);

	if (slot && mark) {
		slot->zerocopy_mark = mark;
		connection->zerocopy->allowance--;
	}
	if (!slot || !slot->zerocopy_mark || output != &slot->last_output) {
		tcp_io_on_sent(sender, output);
		return;
	}
	list_append(&connection->zerocopy_waiters, &output->link);
	/* The notice may have come while the rest of the answer waited for room. */
	zerocopy_release_completed(connection);
}

void zerocopy_release_completed(struct connection *connection)
{
	struct slot *slot;

	while ((slot = list_first(&connection->zerocopy_waiters, struct slot, last_output.link)) &&
	       tcp_zerocopy_is_complete(connection->zerocopy, slot->zerocopy_mark)) {
		list_remove(&slot->last_output.link);
		slot->zerocopy_mark = 0;
		connection->zerocopy->allowance++;
		tcp_io_on_sent(&connection->sender, &slot->last_output);
	}
}
