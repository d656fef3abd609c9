/* Counting the commands in flight on request, so that the I/O path need not keep count. */
#pragma once

struct bdev;

/*
 * On the control thread, which waits for the reactors. Afterwards the totals of queues, hosts, reactors,
 * namespaces and bdevs have their `waits`; of the bdevs, `only` that one unless it is NULL. A reactor that
 * does not answer in time is left out. Returns 0 or -ENOMEM.
 */
int in_flight_count(struct bdev *only);
