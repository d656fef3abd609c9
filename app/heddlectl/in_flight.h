/* Reading the commands in flight from an entry of heddle_get_counters. */
#pragma once

#include <stdint.h>

#include <jansson.h>

struct in_flight {
	int64_t commands;
	double oldest;	    /* In seconds. */
	const char *reason; /* What the oldest waits for, such as "the backend". */
	const char *remedy;
};

struct in_flight in_flight_read(const json_t *entry);
