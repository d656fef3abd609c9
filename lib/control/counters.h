/* All counters as one JSON object: the result of heddle_get_counters, and the source of the metrics. */
#pragma once

#include <jansson.h>

/* On the control thread, while the target runs. It waits for a pass of each reactor. NULL without memory. */
json_t *counters_report(void);
