/* The methods for statistics. */
#pragma once

#include "control/method.h"
#include "reactor/reactor.h"

extern const struct handler stats_handlers[];

/* SPDK's name for a reactor's thread. */
json_t *stats_thread_name(const struct reactor *reactor);
