/* Commands whose data was sent with MSG_ZEROCOPY. Other connections never come here. */
#include "nvmf/transport/tcp/connection.h"

/* NULL for a PDU that is part of the connection. */
static struct slot *slot_with(const struct connection *connection, const struct tcp_output *output)
{
	size_t index = ((uintptr_t)output - (uintptr_t)connection->slots) / sizeof(struct slot);

	return index < connection->slot_count ? &connection->slots[index] : NULL;
}

void lending_on_sent(struct tcp_sender *sender, struct tcp_output *output)
{
	struct connection *connection = container_of(sender, struct connection, sender);
	uint64_t mark = tcp_zerocopy_retire(connection->zerocopy, output);
	struct slot *slot = slot_with(connection, output);

	if (slot && mark) {
		slot->lent = mark;
		connection->zerocopy->allowance--;
	}
	if (!slot || !slot->lent || output != &slot->last_output) {
		exchange_on_sent(sender, output);
		return;
	}
	list_append(&connection->lenders, &output->link);
	/* The notice may have come while the rest of the answer waited for room. */
	lending_release_returned(connection);
}

void lending_release_returned(struct connection *connection)
{
	struct slot *slot;

	while ((slot = list_first(&connection->lenders, struct slot, last_output.link)) &&
	       tcp_zerocopy_has_returned(connection->zerocopy, slot->lent)) {
		list_remove(&slot->last_output.link);
		slot->lent = 0;
		connection->zerocopy->allowance++;
		exchange_on_sent(&connection->sender, &slot->last_output);
	}
}
