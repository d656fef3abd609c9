/* The results, as spdk_nvme_perf's table or as JSON. */
#pragma once

#include "load.h"

void report_table(const struct load *load);

/* `failure` is the run's, or NULL. Returns 0 or -ENOMEM. */
int report_json(const struct load *load, const char *failure);
