/* Mailboxes on rte_ring, which needs no EAL when it is given its memory. */
#include "reactor/mailbox.h"

#include <errno.h>
#include <stdlib.h>

#include <rte_ring.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
/*
 * The ring orders its own words with barriers that the sanitizer cannot see, in the C11 model too. So they
 * are hidden from it, and it is told just what the ring promises: a message is received after it was sent.
 */
#define RING_ACCESS __attribute__((no_sanitize_thread, noinline))
#define note_release(address) __tsan_release(address)
#define note_acquire(address) __tsan_acquire(address)
#else
#define RING_ACCESS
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

static RING_ACCESS bool ring_put(struct rte_ring *ring, struct message *message)
{
	return rte_ring_enqueue(ring, message) == 0;
}

static RING_ACCESS bool ring_take(struct rte_ring *ring, void **message)
{
	return rte_ring_sc_dequeue(ring, message) == 0;
}

void mailbox_put(struct mailbox *mailbox, struct message *message)
{
	note_release(message);
	if (!mailbox->overflowing && ring_put(mailbox->ring, message))
		return;
	pthread_mutex_lock(&mailbox->overflow_lock);
	list_append(&mailbox->overflow, &message->link);
	mailbox->overflowing = true;
	pthread_mutex_unlock(&mailbox->overflow_lock);
}

/* Also false while a sender has claimed a slot, which hides the later slots that others have filled. */
static RING_ACCESS bool ring_is_drained(const struct rte_ring *ring)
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
	if (!ring_take(mailbox->ring, &message))
		return NULL;
	note_acquire(message);
	return message;
}
