/* A queue of bytes. It doubles as it grows, and is freed whenever it is empty. */
#include "rpc/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "util/macros.h"

bool rpc_buffer_reserve(struct rpc_buffer *buffer, size_t room)
{
	if (buffer->size - buffer->end >= room)
		return true;
	if (buffer->start > 0) {
		memmove(buffer->bytes, buffer->bytes + buffer->start, rpc_buffer_length(buffer));
		buffer->end -= buffer->start;
		buffer->start = 0;
		return rpc_buffer_reserve(buffer, room);
	}

	size_t size = MAX(2 * buffer->size, buffer->end + room);
	char *bytes = realloc(buffer->bytes, size);

	if (!bytes)
		return false;
	buffer->bytes = bytes;
	buffer->size = size;
	return true;
}

int rpc_buffer_append(const char *bytes, size_t length, void *context)
{
	struct rpc_buffer *buffer = context;

	if (length == 0)
		return 0;
	buffer->has_gap = buffer->has_gap || !rpc_buffer_reserve(buffer, length);
	if (buffer->has_gap)
		return -1;
	memcpy(buffer->bytes + buffer->end, bytes, length);
	buffer->end += length;
	return 0;
}

void rpc_buffer_consume(struct rpc_buffer *buffer, size_t length)
{
	buffer->start += length;
	if (buffer->start < buffer->end)
		return;
	free(buffer->bytes);
	*buffer = (struct rpc_buffer){ 0 };
}
