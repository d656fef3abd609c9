/* Sets of cores as users write them. */
#pragma once

#include <sched.h>

#include "util/error.h"

/* Reads a hexadecimal mask of any length ("0x3", "ff") or a list ("[0,2,4-7]"; "0,2" or "4-7" will do). */
int cpuset_parse(cpu_set_t *set, const char *text, struct error *error);

/* Writes a list such as "0,2,4-7", cut to fit. */
void cpuset_format(const cpu_set_t *set, char *text, size_t size);

/* Fails, naming the core, if the calling thread cannot be moved to each core of `set`. */
int cpuset_check_usable(const cpu_set_t *set, struct error *error);
