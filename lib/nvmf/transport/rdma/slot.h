/* Room for one command, until the device has sent its response; and the lines in which such slots wait. */
#pragma once

#include "nvmf/admission.h"

struct rdma_slot {
	_Alignas(CACHE_LINE) struct rdma_slot *next; /* Free, waiting to be posted, or posted. */
	struct rdma_receive *receive;		     /* While it holds the command's in-capsule data. */
	struct nvme_completion *response;
	uint64_t sequence;	/* Of its last work request. */
	uint64_t waiting_since; /* For the peer. */
	uint32_t reads;		/* Its RDMA READs that are posted. */
	bool ends_queue;
	bool is_on_a_list; /* Only while the requests are visited. */
	struct request request;
};

/* First in, first out. */
struct rdma_line {
	struct rdma_slot *first;
	struct rdma_slot **end;
};

static inline void rdma_line_init(struct rdma_line *line)
{
	*line = (struct rdma_line){ NULL, &line->first };
}

static inline void rdma_line_append(struct rdma_line *line, struct rdma_slot *slot)
{
	slot->next = NULL;
	*line->end = slot;
	line->end = &slot->next;
}

/* NULL if it is empty. */
static inline struct rdma_slot *rdma_line_pop(struct rdma_line *line)
{
	struct rdma_slot *slot = line->first;

	if (slot && !(line->first = slot->next))
		line->end = &line->first;
	return slot;
}

/* Moves the slots of `from`, up to and including `last`, to the end of `line`. With NULL it moves none. */
static inline void rdma_line_move(struct rdma_line *line, struct rdma_line *from, struct rdma_slot *last)
{
	if (!last)
		return;
	*line->end = from->first;
	line->end = &last->next;
	from->first = last;
	rdma_line_pop(from);
	last->next = NULL;
}
