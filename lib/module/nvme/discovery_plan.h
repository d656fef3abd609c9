/* The attaches and detaches that make the saved paths follow a discovery log. */
#pragma once

#include <jansson.h>

#include "module/nvme/discovery_log.h"

/*
 * `service` is the parameters of bdev_nvme_start_discovery. Returns a new array of {"method", "params"}, or
 * NULL if memory ran out. Without a log, it detaches every path that the service has found.
 */
json_t *discovery_plan(const json_t *service, const struct discovery_log *log);
