/* The counters in Prometheus' text format. */
#pragma once

#include <stdio.h>

#include <jansson.h>

/* `report` is what counters_report() gives. */
void prometheus_print(FILE *stream, const json_t *report);

/* Begins a metric, whose samples must follow before the next one. `type` is "gauge" or "counter". */
void prometheus_begin(FILE *stream, const char *name, const char *type, const char *help);

/* After `value` come pairs of a label's name and its text, which is escaped here, and then NULL. */
void prometheus_sample(FILE *stream, const char *name, double value, ...) __attribute__((sentinel));
