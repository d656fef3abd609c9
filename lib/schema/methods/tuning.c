/* Descriptors of SPDK's tuning calls, which all its saved files hold. Most are for parts Heddle lacks. */
#include "schema/methods/methods.h"

#define ONE_KEY_EACH "each host has a key of its own; give it as psk"

static const struct param sock_options[] = {
	PARAM_STRING("impl_name", "-i --impl", "Only the options of the default implementation apply.",
		     .traits = REQUIRED, .choices = "posix uring ssl"),
	HINT_NUMBER("recv_buf_size", "-r"),
	HINT_NUMBER("send_buf_size", "-s"),
	HINT_BOOLEAN("enable_recv_pipe", "--recv-pipe !--disable-recv-pipe"),
	HINT_BOOLEAN("enable_quickack", "--quickack !--disable-quickack"),
	PARAM_INTEGER("enable_placement_id", "-p",
		      "How a connection's reactor is chosen: 0 by load only, 1 by the NIC queue, 2 by the "
		      "core that receives the packets.",
		      DEFAULT_VALUE(0), .traits = BOOLEAN_TOO, .minimum = -1, .maximum = INT64_MAX),
	PARAM_BOOLEAN("enable_zerocopy_send_server", "--zerocopy-send-server !--disable-zerocopy-send-server",
		      "Send to hosts with MSG_ZEROCOPY.", DEFAULT_VALUE(false)),
	PARAM_BOOLEAN("enable_zerocopy_send_client", "--zerocopy-send-client !--disable-zerocopy-send-client",
		      "Send the writes of NVMe bdevs with MSG_ZEROCOPY.", DEFAULT_VALUE(false)),
	PARAM_BOOLEAN("enable_zerocopy_send", "!--disable-zerocopy-send",
		      "The older form, which sets both the server and the client option."),
	PARAM_INTEGER("zerocopy_threshold", NULL, "The smallest send that uses zero-copy, in bytes.",
		      DEFAULT_ALSO_FOR_ZERO(TCP_ZEROCOPY_DEFAULT_THRESHOLD), .minimum = -1,
		      .maximum = INT64_MAX),
	HINT_NUMBER("tls_version", NULL),
	HINT_BOOLEAN("enable_ktls", "--ktls !--disable-ktls"),
	PARAM_STRING("psk_key", NULL, NULL, .refusal = ONE_KEY_EACH),
	PARAM_STRING("psk_identity", NULL, NULL, .refusal = ONE_KEY_EACH),
	{ 0 },
};

static const struct param sock_default[] = {
	PARAM_STRING("impl_name", "-i --impl", "With ssl, each new TCP listener and attach needs TLS.",
		     .traits = REQUIRED, .choices = "posix uring ssl", DEFAULT_STRING("posix")),
	{ 0 },
};

static const struct param sock_kind[] = {
	PARAM_STRING("impl_name", "-i --impl", "The implementation.", .traits = REQUIRED,
		     .choices = "posix uring ssl"),
	{ 0 },
};

static const struct param accel_options[] = {
	HINT_NUMBER("small_cache_size", NULL), HINT_NUMBER("large_cache_size", NULL),
	HINT_NUMBER("task_count", NULL),       HINT_NUMBER("sequence_count", NULL),
	HINT_NUMBER("buf_count", NULL),	       { 0 },
};

static const struct param bdev_options[] = {
	HINT_NUMBER("bdev_io_pool_size", "-p"),
	HINT_NUMBER("bdev_io_cache_size", "-c"),
	PARAM_BOOLEAN("bdev_auto_examine",
		      "--auto-examine -e --enable-auto-examine !-d !--disable-auto-examine",
		      "Whether to look for a store or an array on each new bdev.", DEFAULT_VALUE(true)),
	HINT_NUMBER("small_buf_pool_size", "-s"),
	HINT_NUMBER("large_buf_pool_size", "-l"),
	HINT_NUMBER("iobuf_small_cache_size", NULL),
	HINT_NUMBER("iobuf_large_cache_size", NULL),
	{ 0 },
};

static const struct param iscsi_options[] = { HINT_NUMBER("timeout_sec", "-t"), { 0 } };

static const struct param nvme_hotplug[] = {
	PARAM_BOOLEAN("enable", "--hotplug -e !-d !--disable", NULL, .traits = REQUIRED,
		      .refusal = "no SSD is taken unasked; attach each one by its address"),
	HINT_NUMBER("period_us", "-r"),
	{ 0 },
};

static const struct param keyring_options[] = {
	PARAM_BOOLEAN("enable", "-e", NULL, .traits = CLI_SWITCH,
		      .refusal = "keys are never taken from the kernel's keyring"),
	{ 0 },
};

static const struct param log_flag[] = {
	PARAM_STRING("flag", NULL, NULL, .traits = REQUIRED | NO_EFFECT, .maximum = 64),
	{ 0 },
};

const struct method schema_tuning_methods[] = {
	{
		.name = "sock_impl_set_options",
		.help = "Set zero-copy send and the placement of connections, for TCP.",
		.params = sock_options,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "sock_set_default_impl",
		.help = "Choose which implementation's sock_impl_set_options apply. Heddle has only one "
			"socket layer.",
		.params = sock_default,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "sock_impl_get_options",
		.help = "Show what sock_impl_set_options has set, and the defaults.",
		.result = "An object with its parameters. A parameter that has no effect is 0 or false until "
			  "it is set.",
		.params = sock_kind,
		.phases = PHASE_ANY,
	},
	{
		.name = "sock_get_default_impl",
		.help = "Show what sock_set_default_impl has chosen.",
		.result = "{impl_name}.",
		.phases = PHASE_ANY,
	},
	{
		.name = "accel_set_options",
		.help = "There is no acceleration framework.",
		.params = accel_options,
		.phases = PHASE_STARTUP,
		.no_effect = true,
	},
	{
		.name = "bdev_set_options",
		.old_name = "set_bdev_options",
		.help = "Choose whether new bdevs are examined. The other parameters have no effect.",
		.params = bdev_options,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "bdev_iscsi_set_options",
		.help = "There is no iSCSI bdev.",
		.params = iscsi_options,
		.phases = PHASE_ANY,
		.no_effect = true,
	},
	{
		.name = "bdev_nvme_set_hotplug",
		.old_name = "set_bdev_nvme_hotplug",
		.help = "The PCI bus is not searched.",
		.params = nvme_hotplug,
		.no_effect = true,
	},
	{
		.name = "keyring_linux_set_options",
		.help = "The kernel's keyring is not used.",
		.params = keyring_options,
		.phases = PHASE_STARTUP,
		.no_effect = true,
	},
	{
		.name = "log_set_flag",
		.old_name = "set_log_flag",
		.help = "The level alone decides what is logged.",
		.positionals = "flag",
		.params = log_flag,
		.phases = PHASE_ANY,
		.no_effect = true,
	},
	{
		.name = "log_clear_flag",
		.old_name = "clear_log_flag",
		.help = "The level alone decides what is logged.",
		.positionals = "flag",
		.params = log_flag,
		.phases = PHASE_ANY,
		.no_effect = true,
	},
	{
		.name = "log_get_flags",
		.old_name = "get_log_flags",
		.help = "Show the flags that were named.",
		.result = "An object of booleans.",
		.phases = PHASE_ANY,
	},
	{ 0 },
};
