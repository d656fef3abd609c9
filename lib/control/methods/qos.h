/* The methods for rate limits. */
#pragma once

#include "bdev/qos.h"
#include "control/method.h"

extern const struct handler qos_handlers[];

/* SPDK's "assigned_rate_limits". */
json_t *qos_describe_rates(const struct qos_settings *settings);
