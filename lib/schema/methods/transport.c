/* Descriptors of the methods for the target as a whole: its settings, transports and referrals. */
#include "schema/methods/methods.h"

#define NO_PASSTHROUGH "admin commands are never passed on to a backend"
#define PARAM_PASSTHROUGH(name) PARAM_BOOLEAN(name, NULL, NULL, .refusal = NO_PASSTHROUGH)

const struct param schema_address_params[] = {
	PARAM_STRING("trtype", "-t", "The transport.", .traits = REQUIRED, .choices = "TCP RDMA",
		     .old_name = "transport"),
	PARAM_STRING("adrfam", "-f", "Default: that of traddr.", .choices = "IPv4 IPv6 IB"),
	PARAM_STRING("traddr", "-a", "An IP address.", .traits = REQUIRED, .maximum = 256),
	PARAM_STRING("trsvcid", "-s", "The port.", DEFAULT_STRING(NVME_DEFAULT_PORT), .traits = NUMBER_TOO,
		     .maximum = 32),
	{ 0 },
};

static const struct param create_transport[] = {
	PARAM_STRING("trtype", "-t", "The transport.", .traits = REQUIRED, .choices = "TCP RDMA"),
	PARAM_U16("max_queue_depth", "-q", "Commands in an I/O queue.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MAX_QUEUE_DEPTH)),
	PARAM_U16("max_io_qpairs_per_ctrlr", "-m", "I/O queues of a controller.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MAX_IO_QPAIRS)),
	PARAM_U16("max_qpairs_per_ctrlr", "-p", "The older form, which counts the admin queue.",
		  .minimum = 2),
	PARAM_U32("in_capsule_data_size", "-c",
		  "The most bytes of in-capsule data in a command. The default is for TCP; RDMA uses 4096.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_IN_CAPSULE_DATA_SIZE)),
	PARAM_U32("max_io_size", "-i",
		  "The largest transfer in bytes, a power of two. More than 4 MiB counts as 4 MiB.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MAX_IO_SIZE)),
	PARAM_U32("max_aq_depth", "-a",
		  "Commands in an admin queue. The value is clamped to the range from 32 to 4096.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MAX_AQ_DEPTH)),
	PARAM_U16("kas", NULL, "The keep-alive timer's step, in 100 ms.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_KAS), .minimum = 1),
	PARAM_U32("min_kato", NULL, "The shortest keep-alive time, in ms.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MIN_KATO), .minimum = 1),
	PARAM_STRINGS("masked_oncs", NULL, "Optional commands not to offer.", .traits = CLI_ALL,
		      .choices = ONCS_NAMES),
	PARAM_STRINGS("masked_fuses", NULL, "Fused commands not to offer.", .traits = CLI_ALL,
		      .choices = "fcws"),
	PARAM_BOOLEAN("c2h_success", "!-o !--c2h-success",
		      "TCP: complete a read with the SUCCESS flag of its last C2HData PDU. The command-line "
		      "flag turns this off.",
		      DEFAULT_VALUE(TRANSPORT_DEFAULT_C2H_SUCCESS), .traits = CLI_SWITCH),
	PARAM_U32("sock_priority", "-y",
		  "TCP: the sockets' SO_PRIORITY, from 0 to 16. Above 6 it needs CAP_NET_ADMIN."),
	PARAM_INTEGER("busy_poll_usecs", NULL,
		      "TCP: how long a reactor polls the NIC's queue before it sleeps.", DEFAULT_VALUE(0),
		      .maximum = 1000000),
	PARAM_U16("busy_poll_budget", NULL, "TCP: packets per busy poll. Needs CAP_NET_ADMIN."),
	PARAM_BOOLEAN("prefer_busy_poll", NULL,
		      "TCP: keep the NIC's interrupts off while it is polled. Needs CAP_NET_ADMIN."),
	PARAM_STRING("congestion_control", NULL,
		     "TCP: the sockets' congestion control, such as cubic. Default: the system's."),
	PARAM_BOOLEAN("no_srq", "-r", "RDMA: use no shared receive queue.", .traits = CLI_SWITCH),
	PARAM_U32("max_srq_depth", "-s", "RDMA: entries of a shared receive queue.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_MAX_SRQ_DEPTH)),
	PARAM_BOOLEAN("no_wr_batching", "-w", "RDMA: post each work request at once.", .traits = CLI_SWITCH),
	PARAM_U32("acceptor_backlog", "-l", "RDMA: connections that may wait.",
		  DEFAULT_VALUE(TRANSPORT_DEFAULT_ACCEPTOR_BACKLOG)),
	PARAM_BOOLEAN("dif_insert_or_strip", "-f", NULL, .traits = CLI_SWITCH, .refusal = NO_METADATA),
	HINT_NUMBER("io_unit_size", "-u"),
	HINT_NUMBER("num_shared_buffers", "-n"),
	HINT_NUMBER("buf_cache_size", "-b"),
	HINT_NUMBER("iobuf_small_cache_size", NULL, DEFAULT_VALUE(UINT32_MAX)),
	HINT_NUMBER("iobuf_large_cache_size", NULL, DEFAULT_VALUE(UINT32_MAX)),
	HINT_SWITCH("zcopy", "-z"),
	HINT_SWITCH("disable_command_passthru", NULL),
	HINT_NUMBER("abort_timeout_sec", "-x", DEFAULT_VALUE(1)),
	HINT_NUMBER("acceptor_poll_rate", NULL),
	HINT_NUMBER("ack_timeout", NULL),
	HINT_NUMBER("control_msg_num", "-e"),
	HINT_NUMBER("num_cqe", "-d"),
	HINT_NUMBER("data_wr_pool_size", NULL),
	HINT_SWITCH("disable_mappable_bar0", "-M"),
	HINT_SWITCH("disable_adaptive_irq", "-I"),
	HINT_SWITCH("disable_shadow_doorbells", "-S"),
	PARAM_TARGET("-g"),
	{ 0 },
};

static const struct param delete_transport[] = {
	PARAM_STRING("trtype", NULL, "The transport.", .traits = REQUIRED, .choices = "TCP RDMA"),
	{ 0 },
};

static const struct param get_transports[] = {
	PARAM_STRING("trtype", NULL, "Only this one."),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param target_only[] = { PARAM_TARGET("-t"), { 0 } };

#define PARAM_REFERRED_NQN \
	PARAM_STRING("subnqn", "-n", "Default: the discovery NQN.", .traits = CLI_DISCOVERY)

static const struct param add_referral[] = {
	PARAM_ADDRESS("address"),
	PARAM_REFERRED_NQN,
	PARAM_BOOLEAN("secure_channel", "-k", "Tell hosts that the other service demands TLS.",
		      .traits = CLI_SWITCH),
	PARAM_TARGET("-p"),
	{ 0 },
};

static const struct param remove_referral[] = {
	PARAM_ADDRESS("address"),
	PARAM_REFERRED_NQN,
	PARAM_TARGET("-p"),
	{ 0 },
};

static const struct param admin_passthrough[] = {
	PARAM_PASSTHROUGH("identify_ctrlr"),  PARAM_PASSTHROUGH("identify_uuid_list"),
	PARAM_PASSTHROUGH("get_log_page"),    PARAM_PASSTHROUGH("get_set_features"),
	PARAM_PASSTHROUGH("sanitize"),	      PARAM_PASSTHROUGH("security_send_recv"),
	PARAM_PASSTHROUGH("fw_update"),	      PARAM_PASSTHROUGH("nvme_mi"),
	PARAM_PASSTHROUGH("vendor_specific"), { 0 },
};

static const struct param set_config[] = {
	PARAM_STRING("poll_groups_mask", "-m", "The reactors' cores that take connections. Default: all."),
	PARAM_STRING("discovery_filter", "-d",
		     "Discovery shows only listeners that match the host's discovery connection in these "
		     "fields: match_any, or some of transport,address,svcid.",
		     DEFAULT_STRING("match_any")),
	PARAM_OBJECT("admin_cmd_passthru", "-p --passthru-admin-cmds", "Every member must be false.",
		     .traits = CLI_MEMBER_LIST, .members = admin_passthrough),
	PARAM_STRING("dup_host_policy", NULL, NULL, .harmless = "allow",
		     .refusal = "a host may always have several controllers through one listener"),
	PARAM_DHCHAP_DIGESTS,
	PARAM_DHCHAP_DHGROUPS,
	HINT_NUMBER("acceptor_poll_rate", "-r"),
	HINT_STRING("conn_sched", "-s"),
	{ 0 },
};

static const struct param set_max_subsystems[] = {
	PARAM_U32("max_subsystems", "-x", "The limit.", .traits = REQUIRED,
		  DEFAULT_ALSO_FOR_ZERO(TARGET_DEFAULT_MAX_SUBSYSTEMS)),
	{ 0 },
};

static const struct param set_crdt[] = {
	PARAM_U16("crdt1", "-t1", "In 100 ms."),
	PARAM_U16("crdt2", "-t2", "In 100 ms."),
	PARAM_U16("crdt3", "-t3", "In 100 ms."),
	{ 0 },
};

static const struct param iobuf_options[] = {
	PARAM_U32("small_pool_count", NULL, "Buffers for small I/O.", .minimum = 1),
	PARAM_U32("large_pool_count", NULL, "Buffers for large I/O.", .minimum = 1),
	PARAM_U32("small_bufsize", NULL, "The bytes counted for each small buffer when the pool is sized.",
		  DEFAULT_VALUE(8192)),
	PARAM_U32("large_bufsize", NULL, "The bytes counted for each large buffer when the pool is sized.",
		  DEFAULT_VALUE(135168)),
	HINT_SWITCH("enable_numa", NULL),
	{ 0 },
};

const struct method schema_transport_methods[] = {
	{
		.name = "nvmf_create_transport",
		.help = "Start a transport. heddle_set_for_next_start changes its options.",
		.params = create_transport,
		.ignores_unknown = true,
	},
	{
		.name = "heddle_delete_transport",
		.help = "Delete a transport that no listener uses.",
		.positionals = "trtype",
		.params = delete_transport,
	},
	{
		.name = "nvmf_get_transports",
		.old_name = "get_nvmf_transports",
		.help = "List transports.",
		.result = "An array of objects with nvmf_create_transport's parameters.",
		.params = get_transports,
	},
	{
		.name = "nvmf_get_stats",
		.help = "Show the queues and completed commands of each reactor.",
		.result = "{tick_rate, poll_groups: [{name, admin_qpairs, io_qpairs, current_admin_qpairs, "
			  "current_io_qpairs, pending_bdev_io, completed_nvme_io, transports, ...}]}.",
		.params = target_only,
	},
	{
		.name = "nvmf_discovery_add_referral",
		.help = "Send hosts to another discovery service as well.",
		.params = add_referral,
		.ignores_unknown = true,
	},
	{
		.name = "nvmf_discovery_remove_referral",
		.help = "Remove a referral.",
		.params = remove_referral,
	},
	{
		.name = "nvmf_discovery_get_referrals",
		.help = "List referrals.",
		.result = "An array of {address, secure_channel, subnqn}.",
		.params = target_only,
	},
	{
		.name = "nvmf_publish_mdns_prr",
		.help = "Announce the discovery subsystem's TCP listeners by mDNS, through Avahi.",
		.params = target_only,
	},
	{
		.name = "nvmf_stop_mdns_prr",
		.help = "Stop announcing the discovery subsystem by mDNS.",
		.params = target_only,
	},
	{
		.name = "heddle_get_mdns",
		.help = "Show what mDNS announces.",
		.result = "{state, addresses, cause}. The state is off, announcing, announced or failed.",
	},
	{
		.name = "nvmf_set_config",
		.old_name = "set_nvmf_target_config",
		.help = "Choose the serving reactors and the discovery filter.",
		.params = set_config,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "nvmf_set_max_subsystems",
		.old_name = "set_nvmf_target_max_subsystems",
		.help = "Limit the number of subsystems.",
		.params = set_max_subsystems,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "nvmf_set_crdt",
		.help = "Set the three Command Retry Delay Times.",
		.params = set_crdt,
		.phases = PHASE_STARTUP,
	},
	{
		.name = "iobuf_set_options",
		.help = "Limit the buffer pools to count times size bytes, divided among the reactors.",
		.params = iobuf_options,
		.phases = PHASE_STARTUP,
	},
	{ 0 },
};
