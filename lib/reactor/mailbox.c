/* Mailboxes on rte_ring, which needs no EAL when it is given its memory. */
#include "reactor/mailbox.h"

#include <errno.h>
#include <stdlib.h>

#include <rte_ring.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
/* The ring orders memory with barriers that the sanitizer cannot see. */
#define note_release(address) __tsan_release(address)
#define note_acquire(address) __tsan_acquire(address)
#else
#define note_release(address) ((void)0)
#define note_acquire(address) ((void)0)
#endif

int mailbox_init(struct mailbox *mailbox, unsigned int slots)
{
	mailbox->ring = aligned_alloc(RTE_CACHE_LINE_SIZE, (size_t)rte_ring_get_memsize(slots));
	if (!mailbox->ring)
		return -ENOMEM;
	/* Relaxed tail sync: a sender does not spin behind another that the scheduler has stopped. */
	rte_ring_init(mailbox->ring, "mailbox", slots, RING_F_MP_RTS_ENQ | RING_F_SC_DEQ);
	list_init(&mailbox->arrived);
	list_init(&mailbox->overflow);
	mailbox->overflowing = false;
	pthread_mutex_init(&mailbox->overflow_lock, NULL);
	return 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
	if (!mailbox->ring)
		return;
	pthread_mutex_destroy(&mailbox->overflow_lock);
	free(mailbox->ring);
	mailbox->ring = NULL;
}

void mailbox_put(struct mailbox *mailbox, struct message *message)
{
	note_release(message);
	if (!mailbox->overflowing && rte_ring_enqueue(mailbox->ring, message) == 0)
		return;
	pthread_mutex_lock(&mailbox->overflow_lock);
	list_append(&mailbox->overflow, &message->link);
	mailbox->overflowing = true;
	pthread_mutex_unlock(&mailbox->overflow_lock);
}

/* Also false while a sender has claimed a slot, which hides the later slots that others have filled. */
static bool ring_is_drained(const struct rte_ring *ring)
{
	return __atomic_load_n(&ring->rts_prod.head.val.pos, __ATOMIC_ACQUIRE) == ring->cons.tail;
}

/* What a sender put into the ring before it overflowed must run first, so this waits for an empty ring. */
static void take_overflow(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->overflow_lock);
	if (ring_is_drained(mailbox->ring)) {
		list_append_all(&mailbox->arrived, &mailbox->overflow);
		mailbox->overflowing = false;
	}
	pthread_mutex_unlock(&mailbox->overflow_lock);
}

struct message *mailbox_take(struct mailbox *mailbox)
{
	void *message;

	if (unlikely(mailbox->overflowing) && list_is_empty(&mailbox->arrived))
		take_overflow(mailbox);
	if (!list_is_empty(&mailbox->arrived))
		return list_pop(&mailbox->arrived, struct message, link);
	if (rte_ring_sc_dequeue(mailbox->ring, &message) != 0)
		return NULL;
	note_acquire(message);
	return message;
}
