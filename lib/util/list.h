/* Intrusive, circular, doubly linked lists. One type serves as the head and as an entry's link. */
#pragma once

#include <stdbool.h>

#include "util/macros.h"

struct list {
	struct list *next;
	struct list *previous;
};

#define LIST_INITIALIZER(name)   \
	{                        \
		&(name), &(name) \
	}

static inline void list_init(struct list *head)
{
	head->next = head;
	head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

/* Whether an entry is on a list. A zeroed link is on none. */
static inline bool list_is_linked(const struct list *link)
{
	return link->next != NULL;
}

/* Puts `link` before `position`: at the end, when that is the head. */
static inline void list_append(struct list *position, struct list *link)
{
	struct list *previous = position->previous;

	link->next = position;
	link->previous = previous;
	previous->next = link;
	position->previous = link;
}

static inline void list_prepend(struct list *head, struct list *link)
{
	list_append(head->next, link);
}

static inline void list_remove(struct list *link)
{
	struct list *next = link->next;
	struct list *previous = link->previous;

	previous->next = next;
	next->previous = previous;
	link->next = NULL;
}

static inline void list_remove_if_linked(struct list *link)
{
	if (list_is_linked(link))
		list_remove(link);
}

/* Moves every entry of `from` to the end of `head`. */
static inline void list_append_all(struct list *head, struct list *from)
{
	if (list_is_empty(from))
		return;
	from->next->previous = head->previous;
	head->previous->next = from->next;
	from->previous->next = head;
	head->previous = from->previous;
	list_init(from);
}

static inline void *list_entry_or_null(const struct list *head, struct list *link, size_t offset)
{
	return link == head ? NULL : (char *)link - offset;
}

static inline void *list_pop_entry(struct list *head, size_t offset)
{
	struct list *link = head->next;

	if (link == head)
		return NULL;
	head->next = link->next;
	link->next->previous = head;
	link->next = NULL;
	return (char *)link - offset;
}

/* The first entry, or NULL. list_pop() also removes it. */
#define list_first(head, type, member) \
	((type *)list_entry_or_null(head, (head)->next, offsetof(type, member)))
#define list_pop(head, type, member) ((type *)list_pop_entry(head, offsetof(type, member)))
#define list_next(head, entry, type, member) \
	((type *)list_entry_or_null(head, (entry)->member.next, offsetof(type, member)))

/* Declares `entry`, a `type *`. Only the safe form lets the body remove or free it. */
#define list_for_each(type, entry, head, member)                  \
	for (type *entry = list_first(head, type, member); entry; \
	     entry = list_next(head, entry, type, member))
#define list_for_each_safe(type, entry, head, member)                     \
	for (type *entry = list_first(head, type, member), *entry##_next; \
	     entry && (entry##_next = list_next(head, entry, type, member), true); entry = entry##_next)
