/* Both ends run on one machine, so an image has the machine's byte order. */
#include "util/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME_SIZE 512

/* In an image, the name and the data follow it. */
struct item_header {
	uint64_t size;
	uint32_t name_length;
	uint32_t has_fd;
};

struct stored_item {
	struct handover_item item;
	_Alignas(16) uint8_t storage[];
};

struct handover handover_outgoing = { .items = LIST_INITIALIZER(handover_outgoing.items) };
struct handover handover_incoming = { .items = LIST_INITIALIZER(handover_incoming.items) };

void handover_init(struct handover *handover)
{
	*handover = (struct handover){ 0 };
	list_init(&handover->items);
}

void handover_remove(struct handover *handover, struct handover_item *item)
{
	list_remove(&item->link);
	hash_remove(&handover->by_name, &item->by_name);
	if (item->fd >= 0 && !item->is_lent)
		close(item->fd);
	explicit_bzero(item->data, item->size);
	free(container_of(item, struct stored_item, item));
}

void handover_clear(struct handover *handover)
{
	list_for_each_safe(struct handover_item, item, &handover->items, link) {
		if (!item->is_retained)
			handover_remove(handover, item);
	}
	handover->failure = 0;
}

static void note_failure(struct handover *handover, int code)
{
	if (!handover->failure)
		handover->failure = code;
}

static struct handover_item *add_item(struct handover *handover, const char *name, size_t name_length,
				      const void *data, size_t size)
{
	struct stored_item *stored = calloc(1, sizeof(*stored) + size + name_length + 1);

	if (!stored) {
		note_failure(handover, -ENOMEM);
		return NULL;
	}
	stored->item = (struct handover_item){
		.name = memcpy(stored->storage + size, name, name_length),
		.data = stored->storage,
		.size = size,
		.fd = -1,
	};
	if (data)
		memcpy(stored->storage, data, size);
	list_append(&handover->items, &stored->item.link);
	hash_add_string(&handover->by_name, &stored->item.by_name, stored->item.name);
	return &stored->item;
}

struct handover_item *handover_add(struct handover *handover, const void *data, size_t size,
				   const char *format, ...)
{
	char name[NAME_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	return add_item(handover, name, strlen(name), data, size);
}

void handover_add_descriptor(struct handover *handover, struct handover_item *item, int fd)
{
	if (item && (item->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		note_failure(handover, -errno);
}

struct handover_item *handover_find(struct handover *handover, const char *format, ...)
{
	char name[NAME_SIZE];
	va_list arguments;

	if (list_is_empty(&handover->items))
		return NULL;
	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	return hash_entry(hash_find_string(&handover->by_name, name), struct handover_item, by_name);
}

int handover_take_descriptor(struct handover_item *item)
{
	int fd = item ? item->fd : -1;

	if (item)
		item->fd = -1;
	return fd;
}

void handover_move_early(struct handover *from, struct handover *to)
{
	list_for_each_safe(struct handover_item, item, &from->items, link) {
		if (!item->is_early)
			continue;
		list_remove(&item->link);
		hash_remove(&from->by_name, &item->by_name);
		list_append(&to->items, &item->link);
		hash_add_string(&to->by_name, &item->by_name, item->name);
	}
}

static void write_items(const struct handover *handover, struct handover_writer *writer)
{
	list_for_each(struct handover_item, item, &handover->items, link) {
		struct item_header header = { item->size, (uint32_t)strlen(item->name), item->fd >= 0 };

		handover_write(writer, &header, sizeof(header));
		handover_write(writer, item->name, header.name_length);
		handover_write(writer, item->data, item->size);
	}
}

int handover_pack(const struct handover *handover, struct handover_image *image)
{
	struct handover_writer measure = { 0 };

	write_items(handover, &measure);
	*image = (struct handover_image){
		.bytes = malloc(measure.size + 1),
		.fds = calloc(handover->by_name.count + 1, sizeof(int)),
	};
	if (!image->bytes || !image->fds) {
		handover_image_free(image);
		return -ENOMEM;
	}
	image->size = measure.size;
	write_items(handover, &(struct handover_writer){ .next = image->bytes });
	list_for_each(struct handover_item, item, &handover->items, link) {
		if (item->fd >= 0)
			image->fds[image->fd_count++] = item->fd;
	}
	return 0;
}

int handover_unpack(struct handover *handover, struct handover_image *image)
{
	struct handover_reader reader = { image->bytes, image->size };
	size_t next_fd = 0;

	while (reader.left > 0) {
		struct item_header header;

		if (!handover_read(&reader, &header, sizeof(header)) || header.name_length >= NAME_SIZE ||
		    (header.has_fd && next_fd == image->fd_count))
			return -EBADMSG;

		const char *name = handover_skip(&reader, header.name_length);
		const void *data = handover_skip(&reader, header.size);

		if (!name || !data || memchr(name, '\0', header.name_length))
			return -EBADMSG;

		struct handover_item *item = add_item(handover, name, header.name_length, data, header.size);

		if (!item)
			return -ENOMEM;
		if (header.has_fd) {
			item->fd = image->fds[next_fd];
			image->fds[next_fd++] = -1;
		}
	}
	return next_fd == image->fd_count ? 0 : -EBADMSG;
}

void handover_image_free(struct handover_image *image)
{
	if (image->bytes)
		explicit_bzero(image->bytes, image->size);
	free(image->bytes);
	free(image->fds);
	*image = (struct handover_image){ 0 };
}
