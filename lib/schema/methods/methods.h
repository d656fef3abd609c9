/* The groups of built-in descriptors, and the parameters that several of them share. */
#pragma once

#include "schema/schema.h"

extern const struct method schema_bdev_methods[];
extern const struct method schema_nvme_methods[];
extern const struct method schema_layer_methods[];
extern const struct method schema_transport_methods[];
extern const struct method schema_subsystem_methods[];
extern const struct method schema_keyring_methods[];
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

#define PARAM_BDEV_NAME PARAM_STRING("name", NULL, "The bdev's name.", .traits = REQUIRED)
#define PARAM_KEY(...) PARAM_STRING(__VA_ARGS__, .maximum = 255)
#define PARAM_PSK(flags) PARAM_KEY("psk", flags, "The name of the host's key for TLS.")
#define PARAM_DHCHAP_KEY PARAM_KEY("dhchap_key", NULL, "The name of the key that the host must prove.")
#define PARAM_DHCHAP_CTRLR_KEY \
	PARAM_KEY("dhchap_ctrlr_key", NULL, "The name of the key that the controller proves to the host.")
#define PARAM_DHCHAP_DIGESTS                                                                         \
	PARAM_STRINGS("dhchap_digests", NULL, "The hashes that DH-HMAC-CHAP may use. Default: all.", \
		      .choices = "sha256 sha384 sha512")
#define PARAM_DHCHAP_DHGROUPS                                                                         \
	PARAM_STRINGS("dhchap_dhgroups", NULL, "The groups that DH-HMAC-CHAP may use. Default: all.", \
		      .choices = "null ffdhe2048 ffdhe3072 ffdhe4096 ffdhe6144 ffdhe8192")
#define PARAM_TARGET(flags) PARAM_STRING("tgt_name", flags, NULL, .traits = NO_EFFECT, .choices = "nvmf_tgt")
#define PARAM_ADDRESS(name) \
	PARAM_OBJECT(name, NULL, "The address.", .traits = REQUIRED, .members = schema_address_params)

extern const struct param schema_address_params[];
