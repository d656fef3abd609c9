/* All counters as one JSON object: the result of heddle_get_counters, and the source of the metrics. */
#pragma once

#include <jansson.h>

#include "util/io_stats.h"

/* On the control thread, while the target runs. It waits for a pass of each reactor. NULL without memory. */
json_t *counters_report(void);

/* Adds the members for the commands in flight and the age of the oldest, by reason. */
void counters_put_waits(json_t *object, const struct io_waits *waits);
