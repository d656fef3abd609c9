/* The groups of built-in descriptors, and the parameters that several of them share. */
#pragma once

#include "schema/method.h"
#include "util/built.h"
#include "util/defaults.h"

extern const struct method schema_bdev_methods[];
extern const struct method schema_qos_methods[];
extern const struct method schema_transport_methods[];
extern const struct method schema_subsystem_methods[];
extern const struct method schema_keyring_methods[];
extern const struct method schema_framework_methods[];
extern const struct method schema_observation_methods[];
extern const struct method schema_tuning_methods[];

#define DECLARE_MODULE_METHODS(name)               \
	extern const char schema_##name##_title[]; \
	extern const struct method schema_##name##_methods[];
BUILT_BDEV_MODULES(DECLARE_MODULE_METHODS)

/* In the order of enum nvme_ana_state, of enum log_level, and of the bits of ONCS that can be masked. */
#define ANA_STATES "optimized non_optimized inaccessible"
#define LOG_LEVELS "ERROR WARNING NOTICE INFO DEBUG"
#define ONCS_NAMES "nvmcmps nvmdsmsv nvmwzsv reservs nvmcpys"

/* In the order of enum bdev_io_type. */
#define BDEV_IO_TYPE_NAMES \
	"read write flush write_zeroes unmap copy compare_and_write compare seek_data seek_hole"

#define STATS_RESET_MODES "none maxmin error all"
#define SIGNAL_NAMES "SIGINT SIGTERM SIGQUIT SIGHUP SIGKILL SIGUSR1"

#define NO_METADATA "Heddle has no metadata or protection information; leave it out"

#define FILE_BLOCK_SIZE_HELP \
	"Default: the block device's block size, or " STRINGIFY(BDEV_FILE_DEFAULT_BLOCK_SIZE) " for a file."

#define PARAM_BDEV_NAME PARAM_STRING("name", NULL, "The bdev's name.", .traits = REQUIRED)
#define PARAM_BLOCK_COUNT                                                               \
	PARAM_U64("num_blocks", NULL, "The size in blocks. heddlectl takes it in MiB.", \
		  .traits = REQUIRED | CLI_MEBIBYTES)
#define PARAM_BLOCK_SIZE PARAM_U32("block_size", NULL, "Bytes in a block.", .traits = REQUIRED)
#define PARAM_PHYSICAL_BLOCK_SIZE \
	PARAM_U32("physical_block_size", "-p", "Bytes in a physical block. Default: block_size.")
#define PARAMS_METADATA                                                   \
	PARAM_U32("md_size", "-m", NULL, .refusal = NO_METADATA),         \
		PARAM_U8("dif_type", "-t", NULL, .refusal = NO_METADATA), \
		HINT_SWITCH("dif_is_head_of_md", "-d"), HINT_NUMBER("dif_pi_format", "-f")
#define PARAM_BASE(name, flags)                                                                          \
	PARAM_STRING(name, flags, "The base bdev. If it does not exist yet, the new bdev waits for it.", \
		     .traits = REQUIRED)
#define PARAM_DERIVED_UUID(flags) PARAM_STRING("uuid", flags, "Default: derived from the base's.")
#define PARAM_KEY(...) PARAM_STRING(__VA_ARGS__, .maximum = 255)
#define PARAM_PSK(flags) PARAM_KEY("psk", flags, "The name of the host's key for TLS.")
#define PARAM_DHCHAP_KEY PARAM_KEY("dhchap_key", NULL, "The name of the host's DH-HMAC-CHAP key.")
#define PARAM_DHCHAP_CTRLR_KEY              \
	PARAM_KEY("dhchap_ctrlr_key", NULL, \
		  "The name of the controller's DH-HMAC-CHAP key, for bidirectional authentication.")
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
extern const struct param schema_name_params[]; /* Only a bdev's name. */
