/*
 * What one process passes to its successor in an upgrade: named items, each with some bytes and at most one
 * descriptor. Any layer adds its own, and finds them again when it is restored. All of it is for one thread.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"
#include "util/hash.h"

/* Raise it with any change to a name, to a record's layout or to the order of the messages. */
#define HANDOVER_VERSION 2

struct handover_item {
	struct list link;
	struct hash_node by_name;
	const char *name;
	uint8_t *data; /* Aligned for any type. */
	size_t size;
	int fd;		  /* -1 for none. */
	bool is_lent;	  /* Its descriptor is still somebody else's to close. */
	bool is_early;	  /* It is sent before the pause, and a fallback does not get it. */
	bool is_retained; /* It outlasts handover_clear(). */
};

/* A zeroed one is not valid: use the two below, or handover_init(). */
struct handover {
	struct list items; /* In the order in which they were added. */
	struct hash_table by_name;
	int failure; /* The errno of the first item that could not be added. */
};

/* The first is filled for the next process. The second is empty unless this process is taking over. */
extern struct handover handover_outgoing;
extern struct handover handover_incoming;

void handover_init(struct handover *handover);

/* Wipes the items, and closes their descriptors. */
void handover_clear(struct handover *handover);
void handover_remove(struct handover *handover, struct handover_item *item);

/* Adds `size` bytes from `data`, or zeros if that is NULL. Returns NULL after a failure, and notes that. */
struct handover_item *handover_add(struct handover *handover, const void *data, size_t size,
				   const char *format, ...) PRINTF_LIKE(4);

/* Gives the item, which may be NULL, a duplicate of `fd`. */
void handover_add_descriptor(struct handover *handover, struct handover_item *item, int fd);

/* NULL if there is none. */
struct handover_item *handover_find(struct handover *handover, const char *format, ...) PRINTF_LIKE(2);

/* The item's descriptor, which is now the caller's. -1 if it has none, or `item` is NULL. */
int handover_take_descriptor(struct handover_item *item);

/* Its bytes, or NULL if `item` is NULL or has another size. */
static inline const void *handover_record(const struct handover_item *item, size_t size)
{
	return item && item->size == size ? item->data : NULL;
}

static inline bool handover_is_kind(const struct handover_item *item, const char *prefix)
{
	return strncmp(item->name, prefix, strlen(prefix)) == 0;
}

void handover_move_early(struct handover *from, struct handover *to);

/* A hand-over as it travels. */
struct handover_image {
	uint8_t *bytes;
	size_t size;
	int *fds;
	size_t fd_count;
};

/* The image has no descriptors of its own. Returns 0 or a negative errno. */
int handover_pack(const struct handover *handover, struct handover_image *image);

/* Adds the image's items. Those that it takes are -1 in `fds` afterwards, also if it fails with -EBADMSG. */
int handover_unpack(struct handover *handover, struct handover_image *image);

/* Wipes it. It closes nothing. */
void handover_image_free(struct handover_image *image);

/* For an item of several parts. */
struct handover_reader {
	const uint8_t *next;
	size_t left;
};

/* The next `size` bytes, which need not be aligned, or NULL if there are fewer. */
static inline const void *handover_skip(struct handover_reader *reader, size_t size)
{
	const uint8_t *bytes = reader->next;

	if (size > reader->left)
		return NULL;
	reader->next += size;
	reader->left -= size;
	return bytes;
}

static inline bool handover_read(struct handover_reader *reader, void *target, size_t size)
{
	const void *bytes = handover_skip(reader, size);

	if (bytes)
		memcpy(target, bytes, size);
	return bytes;
}

/* An item's parts are written twice: first with `next` NULL, which only measures them. */
struct handover_writer {
	uint8_t *next;
	size_t size;
};

/* Room for `size` bytes, or NULL while it measures. */
static inline void *handover_reserve(struct handover_writer *writer, size_t size)
{
	uint8_t *room = writer->next;

	writer->size += size;
	if (room)
		writer->next += size;
	return room;
}

static inline void handover_write(struct handover_writer *writer, const void *source, size_t size)
{
	void *room = handover_reserve(writer, size);

	if (room && size > 0)
		memcpy(room, source, size);
}
