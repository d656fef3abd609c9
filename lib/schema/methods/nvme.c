/* The methods that attach NVMe controllers. The fio engine reads them from configuration files too. */
#include "schema/methods/methods.h"

#define POLICIES "active_passive active_active"
#define SELECTORS "round_robin queue_depth"

#define PATH_PARAMS(need)                                                                                \
	PARAM_STRING("trtype", "-t", "The transport.", .traits = (need), .choices = "TCP RDMA PCIe"),    \
		PARAM_STRING("traddr", "-a", "An IP address, a host name or a PCI address.",             \
			     .traits = (need), .maximum = 256),                                          \
		PARAM_STRING("adrfam", "-f", "The address family.", .choices = "IPv4 IPv6"),             \
		PARAM_STRING("trsvcid", "-s", "The port.", DEFAULT_STRING(NVME_DEFAULT_PORT),            \
			     .traits = NUMBER_TOO, .maximum = 32),                                       \
		PARAM_STRING("subnqn", "-n", "The subsystem.", .maximum = 223),                          \
		PARAM_STRING("hostaddr", "-i", "The local address to connect from.", .maximum = 256),    \
		PARAM_STRING("hostsvcid", "-c", "The local port to connect from.", .traits = NUMBER_TOO, \
			     .maximum = 32)

#define RECONNECT_PARAMS                                                                                     \
	PARAM_INTEGER("ctrlr_loss_timeout_sec", "-l",                                                        \
		      "How long to try to reconnect a failed path. With -1, I/O waits forever; with 0, I/O " \
		      "fails at once. Default: I/O waits " STRINGIFY(BDEV_NVME_DEFAULT_FAST_FAIL_SEC) " s.", \
		      .minimum = -1, .maximum = INT32_MAX),                                                  \
		PARAM_U32("reconnect_delay_sec", "-o", "The time between attempts to reconnect."),           \
		PARAM_U32("fast_io_fail_timeout_sec", "-u", "How long I/O waits for a reconnect.")

#define PARAM_PATH_CHOICE \
	PARAM_OBJECT("multipath_opts", NULL, "How I/O chooses among the paths.", .members = path_choice)
#define PARAM_CONTROLLER \
	PARAM_STRING("name", NULL, "The controller's name.", .traits = REQUIRED, .maximum = 200)

static const struct param path_choice[] = {
	PARAM_STRING("policy", NULL, "Whether I/O takes one path or all.", .choices = POLICIES),
	PARAM_STRING("selector", NULL, "How active_active chooses a path.", .choices = SELECTORS),
	HINT_NUMBER("min_io", NULL),
	{ 0 },
};

static const struct param duplicate_ids[] = {
	PARAM_U32("nsid", NULL, "The namespace.", .traits = REQUIRED),
	PARAM_BOOLEAN("uuid", NULL, "Do not use its UUID."),
	PARAM_BOOLEAN("nguid", NULL, "Do not use its NGUID."),
	PARAM_BOOLEAN("eui64", NULL, "Do not pass on its EUI64."),
	PARAM_BOOLEAN("serial", NULL,
		      "If the bdev's UUID is derived, also derive it from the SSD's address."),
	{ 0 },
};

static const struct param namespaces[] = {
	PARAM_U32("nsid", NULL, "The namespace.", .traits = REQUIRED),
	PARAM_STRING("identity", NULL,
		     "The identity that the remote target must report for the namespace. Default: the one "
		     "that it reports now."),
	PARAM_STRING("uuid", NULL, "The UUID of its bdev. Default: see uuid_source."),
	PARAM_STRING("nguid", NULL, "The NGUID of its bdev. Default: the namespace's."),
	PARAM_STRING("eui64", NULL, "The EUI64 of its bdev. Default: the namespace's."),
	{ 0 },
};

static const struct param attach_controller[] = {
	PARAM_STRING("name", "-b", "The controller's name. Its bdevs are NAMEn1, NAMEn2 and so on.",
		     .traits = REQUIRED, .maximum = 200),
	PATH_PARAMS(REQUIRED),
	PARAM_STRING("hostnqn", "-q", "The host NQN.", .maximum = 223),
	PARAM_BOOLEAN("hdgst", "-e", "TCP header digests.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("ddgst", "-d", "TCP data digests.", .traits = CLI_SWITCH),
	PARAM_STRING("multipath", "-x",
		     "Unless this is disable, attaching with the name of an existing controller adds a path "
		     "to that controller.",
		     .choices = "disable failover multipath"),
	PARAM_PATH_CHOICE,
	PARAM_U64("fabrics_connect_timeout_us", "--fabrics-timeout",
		  "The timeout for each attempt to connect."),
	RECONNECT_PARAMS,
	PARAM_BOOLEAN("prchk_reftag", "-r", NULL, .traits = CLI_SWITCH, .refusal = NO_METADATA),
	PARAM_BOOLEAN("prchk_guard", "-g", NULL, .traits = CLI_SWITCH, .refusal = NO_METADATA),
	PARAM_BOOLEAN("allow_unrecognized_csi", "-U", NULL, .traits = CLI_SWITCH,
		      .refusal = "only the NVM command set can be used"),
	PARAM_PSK("-k"),
	PARAM_DHCHAP_KEY,
	PARAM_DHCHAP_CTRLR_KEY,
	PARAM_STRING("priority", "-p", "TCP: the sockets' SO_PRIORITY, a number."),
	PARAM_OBJECTS("duplicate_ids", NULL,
		      "Identifiers that another SSD reports too. Default: found by comparing, and saved. Not "
		      "in SPDK.",
		      .members = duplicate_ids),
	PARAM_STRING("serial_number", NULL,
		     "PCIe: refuse an SSD with a different serial number. Default: the SSD's, which is "
		     "saved. Not in SPDK."),
	PARAM_OBJECTS("namespaces", NULL,
		      "TCP and RDMA: the namespaces expected at these NSIDs. A different namespace there is "
		      "refused. Default: the namespaces found, which are saved. Not in SPDK.",
		      .members = namespaces),
	PARAM_STRING("uuid_source", NULL,
		     "With uuid, a bdev takes its namespace's UUID even if that has an NGUID. Not in SPDK.",
		     .choices = "nguid uuid"),
	PARAM_STRING("discovery", NULL,
		     "The discovery service that has found this path, and may remove it. Not in SPDK.",
		     .maximum = 190),
	PARAM_BOOLEAN("write_cache", NULL,
		      "Acknowledge writes that are only in the controller's volatile cache. Not in SPDK."),
	HINT_NUMBER("num_io_queues", NULL),
	HINT_NUMBER("max_bdevs", "-m"),
	{ 0 },
};

static const struct param accept_ssd[] = {
	PARAM_STRING("name", NULL, "The controller's name.", .traits = REQUIRED),
	PARAM_STRING("serial_number", NULL, "The serial number of the SSD that is now at the address.",
		     .traits = REQUIRED),
	{ 0 },
};

static const struct param accept_namespace[] = {
	PARAM_STRING("name", NULL, "The bdev's name, such as Nvme0n1.", .traits = REQUIRED, .maximum = 220),
	PARAM_BOOLEAN("new_uuid", NULL,
		      "Give the bdev a new UUID. Use this if the namespace holds different data."),
	{ 0 },
};

static const struct param set_multipath_policy[] = {
	PARAM_STRING("name", "-b", "A bdev. The policy holds for its whole controller.", .traits = REQUIRED),
	PARAM_STRING("policy", "-p", "Whether I/O takes one path or all.", .traits = REQUIRED,
		     .choices = POLICIES),
	PARAM_STRING("selector", "-s", "How active_active chooses a path.", .choices = SELECTORS),
	HINT_NUMBER("rr_min_io", "-r"),
	{ 0 },
};

static const struct param set_options[] = {
	PARAM_STRING("action_on_timeout", "-a",
		     "Any value but none enables timeout_us. A timeout resets the controller; PCIe tries "
		     "Abort first.",
		     .choices = "none reset abort"),
	PARAM_U64("timeout_us", "-t", "The timeout for a command.",
		  DEFAULT_ALSO_FOR_ZERO(HOST_DEFAULT_IO_TIMEOUT_SEC *INT64_C(1000000))),
	HINT_NUMBER("timeout_admin_us", NULL),
	PARAM_INTEGER("keep_alive_timeout_ms", "-k",
		      "How long a target may be silent before its connection counts as failed.",
		      DEFAULT_ALSO_FOR_ZERO(HOST_DEFAULT_KEEP_ALIVE_MS), .maximum = INT32_MAX),
	HINT_NUMBER("arbitration_burst", NULL),
	HINT_NUMBER("low_priority_weight", NULL),
	HINT_NUMBER("medium_priority_weight", NULL),
	HINT_NUMBER("high_priority_weight", NULL),
	HINT_NUMBER("nvme_adminq_poll_period_us", "-p"),
	HINT_NUMBER("nvme_ioq_poll_period_us", "-i"),
	HINT_NUMBER("io_queue_requests", "-s"),
	HINT_SWITCH("delay_cmd_submit", "!-d !--disable-delay-cmd-submit"),
	HINT_NUMBER("transport_retry_count", "-c"),
	HINT_NUMBER("retry_count", "-n"),
	HINT_NUMBER("bdev_retry_count", "-r"),
	PARAM_U8("transport_ack_timeout", "-e",
		 "RDMA: a packet is sent again after 4.096 us times 2 to this power. More than 31 counts as "
		 "31."),
	RECONNECT_PARAMS,
	HINT_SWITCH("disable_auto_failback", "-f"),
	HINT_SWITCH("generate_uuids", NULL),
	PARAM_U8("transport_tos", NULL, "RDMA: the traffic class, which is 4 times the DSCP."),
	PARAM_STRING("congestion_control", NULL,
		     "TCP: the sockets' congestion control, such as cubic. Default: the system's."),
	HINT_SWITCH("nvme_error_stat", "-m"),
	HINT_NUMBER("rdma_srq_size", "-q"),
	HINT_SWITCH("io_path_stat", NULL),
	HINT_SWITCH("allow_accel_sequence", NULL),
	HINT_NUMBER("rdma_max_cq_size", NULL),
	HINT_NUMBER("rdma_cm_event_timeout_ms", NULL),
	PARAM_DHCHAP_DIGESTS,
	PARAM_DHCHAP_DHGROUPS,
	HINT_BOOLEAN("rdma_umr_per_io", "--enable-rdma-umr-per-io !--disable-rdma-umr-per-io"),
	HINT_NUMBER("tcp_connect_timeout_ms", NULL),
	HINT_SWITCH("enable_flush", NULL),
	PARAM_PATH_CHOICE,
	{ 0 },
};

static const struct param detach_controller[] = { PARAM_CONTROLLER, PATH_PARAMS(0), { 0 } };

static const struct param reset_controller[] = {
	PARAM_CONTROLLER,
	PARAM_U16("cntlid", "-c", NULL, .refusal = "all paths of a controller are reset together"),
	{ 0 },
};

static const struct param get_controllers[] = { PARAM_STRING("name", "-n", "Only this one."), { 0 } };

static const struct param set_keys[] = {
	PARAM_STRING("name", NULL, "The controller.", .traits = REQUIRED),
	PARAM_DHCHAP_KEY,
	PARAM_DHCHAP_CTRLR_KEY,
	{ 0 },
};

static const struct param get_io_paths[] = { PARAM_STRING("name", "-n", "Only this bdev's."), { 0 } };

static const struct param get_health[] = {
	PARAM_STRING("name", "-c", "The controller.", .traits = REQUIRED),
	{ 0 },
};

static const struct param start_discovery[] = {
	PARAM_STRING("name", "-b",
		     "The discovery service's name. The controllers are NAME0, NAME1 and so on.",
		     .traits = REQUIRED, .maximum = 190),
	PARAM_STRING("trtype", "-t", "The transport.", .traits = REQUIRED, .choices = "TCP RDMA"),
	PARAM_STRING("traddr", "-a", "An IP address or a host name.", .traits = REQUIRED, .maximum = 256),
	PARAM_STRING("adrfam", "-f", "The address family.", .choices = "IPv4 IPv6"),
	PARAM_STRING("trsvcid", "-s", "The port.", DEFAULT_STRING("8009"), .traits = NUMBER_TOO,
		     .maximum = 32),
	PARAM_STRING("subnqn", NULL, "The service's NQN, if it is not the well-known one.", .maximum = 223),
	PARAM_STRING("hostnqn", "-q", "The host NQN.", .maximum = 223),
	PARAM_BOOLEAN("wait_for_attach", "-w",
		      "Return only after each path in the discovery log has been tried.",
		      .traits = CLI_SWITCH),
	PARAM_INTEGER("attach_timeout_ms", "-T",
		      "Like wait_for_attach, but fail and detach all paths after this time.",
		      .maximum = INT32_MAX),
	RECONNECT_PARAMS,
	{ 0 },
};

static const struct param stop_discovery[] = {
	PARAM_STRING("name", "-b", "The service's name.", .traits = REQUIRED),
	{ 0 },
};

const char schema_nvme_title[] = "NVMe controllers as block devices";

const struct method schema_nvme_methods[] = {
	{
		.name = "bdev_nvme_attach_controller",
		.old_name = "construct_nvme_bdev",
		.help = "Attach an NVMe controller, or add a path to one.",
		.result = "The names of its bdevs.",
		.params = attach_controller,
	},
	{
		.name = "heddle_accept_ssd",
		.help = "Serve the SSD that has taken the PCI address of a pending controller.",
		.positionals = "name serial_number",
		.params = accept_ssd,
	},
	{
		.name = "heddle_accept_namespace",
		.help = "Accept a remote namespace that has replaced a saved one, and serve it as the same "
			"disk.",
		.positionals = "name",
		.params = accept_namespace,
	},
	{
		.name = "bdev_nvme_detach_controller",
		.old_name = "delete_nvme_controller",
		.help = "Detach a controller and delete its bdevs; or, given an address, drop one of its "
			"paths.",
		.positionals = "name",
		.params = detach_controller,
	},
	{
		.name = "bdev_nvme_get_controllers",
		.old_name = "get_nvme_controllers",
		.help = "List the controllers.",
		.result = "An array with the name of each, and the address and state of its paths.",
		.params = get_controllers,
	},
	{
		.name = "bdev_nvme_get_io_paths",
		.help = "Show the paths of each bdev, and which of them take its I/O.",
		.result = "{poll_groups: [{thread, io_paths: [{bdev_name, cntlid, current, connected, "
			  "accessible, "
			  "transport}]}]}. Each reactor has the same.",
		.params = get_io_paths,
	},
	{
		.name = "bdev_nvme_get_controller_health_info",
		.help = "Read a controller's SMART log.",
		.result = "{model_number, serial_number, critical_warning, temperature_celsius, "
			  "percentage_used, "
			  "data_units_read, media_errors, ...}.",
		.params = get_health,
	},
	{
		.name = "bdev_nvme_start_discovery",
		.help = "Attach every subsystem that a discovery service lists, and follow changes to the "
			"list.",
		.params = start_discovery,
	},
	{
		.name = "bdev_nvme_stop_discovery",
		.help = "Stop following a discovery service, and detach the paths that it found.",
		.params = stop_discovery,
	},
	{
		.name = "bdev_nvme_get_discovery_info",
		.help = "List the discovery services.",
		.result = "An array of {name, trid, referrals: [{trid}]}.",
	},
	{
		.name = "bdev_nvme_reset_controller",
		.help = "Reset a controller, or connect its paths again. I/O waits meanwhile.",
		.positionals = "name",
		.params = reset_controller,
	},
	{
		.name = "bdev_nvme_set_keys",
		.help = "Replace a controller's DH-HMAC-CHAP keys, and authenticate again. I/O goes on.",
		.positionals = "name",
		.params = set_keys,
	},
	{
		.name = "bdev_nvme_set_options",
		.old_name = "set_bdev_nvme_options",
		.help = "Set the defaults for controllers, before any is attached. Flush is always passed "
			"on.",
		.params = set_options,
		.phases = PHASE_ANY,
	},
	{
		.name = "bdev_nvme_set_multipath_policy",
		.help = "Choose how I/O is spread over a controller's paths.",
		.params = set_multipath_policy,
	},
	{ 0 },
};
