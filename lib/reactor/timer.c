/* The pairing heap of timers. */
#include "reactor/timer.h"

#include <stddef.h>

static void attach(struct timer **anchor, struct timer *timer)
{
	*anchor = timer;
	if (timer)
		timer->anchor = anchor;
}

/* Joins two heaps. The caller sets the result's sibling and anchor. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	if (!a || !b)
		return a ? a : b;

	struct timer *parent = b->deadline < a->deadline ? b : a;
	struct timer *child = parent == a ? b : a;

	attach(&child->sibling, parent->child);
	attach(&parent->child, child);
	return parent;
}

/* Joins a row of siblings: in pairs from the left, then the pairs from the right. */
static struct timer *meld_row(struct timer *row)
{
	struct timer *pairs = NULL;
	struct timer *result = NULL;

	while (row) {
		struct timer *rest = row->sibling ? row->sibling->sibling : NULL;
		struct timer *pair = meld(row, row->sibling);

		pair->sibling = pairs;
		pairs = pair;
		row = rest;
	}
	while (pairs) {
		struct timer *rest = pairs->sibling;

		result = meld(result, pairs);
		pairs = rest;
	}
	return result;
}

void timer_heap_insert(struct timer_heap *heap, struct timer *timer)
{
	timer->child = NULL;
	timer->sibling = NULL;
	attach(&heap->earliest, meld(heap->earliest, timer));
}

void timer_stop(struct timer *timer)
{
	if (!timer->anchor)
		return;

	/* Its children are no earlier than its parent, so their heap can take its place. */
	struct timer *successor = meld_row(timer->child);

	if (successor)
		attach(&successor->sibling, timer->sibling);
	attach(timer->anchor, successor ? successor : timer->sibling);
	timer->anchor = NULL;
}
