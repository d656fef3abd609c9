/* The groups of built-in descriptors, and the parameters that several of them share. */
#pragma once

#include "schema/schema.h"

extern const struct method schema_bdev_methods[];
extern const struct method schema_nvme_methods[];
extern const struct method schema_layer_methods[];
extern const struct method schema_transport_methods[];
extern const struct method schema_subsystem_methods[];
extern const struct method schema_framework_methods[];
extern const struct method schema_observation_methods[];
extern const struct method schema_tuning_methods[];

/* In the order of enum nvme_ana_state, of enum log_level, and of the bits of ONCS that can be masked. */
#define ANA_STATES "optimized non_optimized inaccessible"
#define LOG_LEVELS "ERROR WARNING NOTICE INFO DEBUG"
#define ONCS_NAMES "nvmcmps nvmdsmsv nvmwzsv reservs nvmcpys"

#define STATS_RESET_MODES "none maxmin error all"
#define SIGNAL_NAMES "SIGINT SIGTERM SIGQUIT SIGHUP SIGKILL SIGUSR1"

#define NO_METADATA "Heddle has no metadata or protection information; leave it out"
#define NO_KEYS "Heddle has neither authentication nor TLS, and will not go on without what was asked for"

#define PARAM_BDEV_NAME PARAM_STRING("name", NULL, "The bdev's name.", .traits = REQUIRED)
#define PARAM_TARGET(flags) PARAM_STRING("tgt_name", flags, NULL, .traits = NO_EFFECT, .choices = "nvmf_tgt")
#define PARAM_ADDRESS(name) \
	PARAM_OBJECT(name, NULL, "The address.", .traits = REQUIRED, .members = schema_address_params)

extern const struct param schema_address_params[];
