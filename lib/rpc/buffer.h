/* Bytes that are appended at one end and consumed at the other. All zero is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct rpc_buffer {
	char *bytes;
	size_t start;
	size_t end;
	size_t size;
	bool has_gap; /* Something could not be appended. */
};

static inline size_t rpc_buffer_length(const struct rpc_buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* Makes `room` bytes free after the end. False if there is no memory. */
bool rpc_buffer_reserve(struct rpc_buffer *buffer, size_t room);

/* A json_dump_callback_t whose context is the buffer. Returns 0, or -1 from its first failure on. */
int rpc_buffer_append(const char *bytes, size_t length, void *context);
void rpc_buffer_consume(struct rpc_buffer *buffer, size_t length);
