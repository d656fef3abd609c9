/* Announcing discovery controllers by mDNS, through the Avahi daemon. For the control thread; nothing blocks.
 */
#pragma once

#include "nvme/socket_address.h"

/*
 * Replaces all that is announced with these TCP addresses, and takes over the array, which is from malloc().
 * It goes on trying while Avahi is away.
 */
int avahi_announce(union socket_address *addresses, size_t count, struct error *error);

/* 1 once they are announced, 0 while that is under way, or a negative errno with the cause. */
int avahi_state(struct error *error);
