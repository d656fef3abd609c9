/* The methods for the statistics of poll groups and reactors. */
#pragma once

#include "control/method.h"
#include "reactor/reactor.h"

extern const struct handler stats_handlers[];

/* SPDK's name and number for a reactor's thread. */
json_t *stats_thread_name(const struct reactor *reactor);
json_int_t stats_thread_id(const struct reactor *reactor);

/* Gives the call a result that has the tick rate, and returns that result. */
json_t *stats_new_result(struct call *call);
