/* Announcing the discovery subsystem's listeners by mDNS. */
#pragma once

#include "control/method.h"

extern const struct handler mdns_handlers[];

/* When a listener of this subsystem has come, or is about to go. */
void mdns_listeners_changed(const char *nqn);
