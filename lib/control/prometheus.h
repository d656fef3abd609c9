/* The counters in Prometheus' text format. */
#pragma once

#include <stdio.h>

#include <jansson.h>

/* `report` is what counters_report() gives. */
void prometheus_print(FILE *stream, const json_t *report);
