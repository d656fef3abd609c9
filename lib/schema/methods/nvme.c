/* The methods that attach NVMe controllers. The fio engine reads them from configuration files too. */
#include "schema/methods/methods.h"

#define POLICIES "active_passive active_active"
#define SELECTORS "round_robin queue_depth"

static const struct param path_choice[] = {
	PARAM_STRING("policy", NULL, "Whether I/O takes one path or all.", .choices = POLICIES),
	PARAM_STRING("selector", NULL, "How active_active chooses a path.", .choices = SELECTORS),
	HINT_NUMBER("min_io", NULL),
	{ 0 },
};

static const struct param attach_controller[] = {
	PARAM_STRING("name", "-b", "The controller's name. Its bdevs are NAMEn1, NAMEn2 and so on.",
		     .traits = REQUIRED, .maximum = 200),
	PARAM_STRING("trtype", "-t", "The transport.", .traits = REQUIRED, .choices = "TCP RDMA PCIe"),
	PARAM_STRING("traddr", "-a", "An IP address, a host name or a PCI address.", .traits = REQUIRED,
		     .maximum = 256),
	PARAM_STRING("adrfam", "-f", "The address family.", .choices = "IPv4 IPv6"),
	PARAM_STRING("trsvcid", "-s", "The port. Default 4420.", .traits = NUMBER_TOO, .maximum = 32),
	PARAM_STRING("subnqn", "-n", "The subsystem.", .maximum = 223),
	PARAM_STRING("hostnqn", "-q", "The host NQN.", .maximum = 223),
	PARAM_STRING("hostaddr", "-i", "The local address to connect from.", .maximum = 256),
	PARAM_STRING("hostsvcid", "-c", "The local port to connect from.", .traits = NUMBER_TOO,
		     .maximum = 32),
	PARAM_BOOLEAN("hdgst", "-e", "TCP header digests.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("ddgst", "-d", "TCP data digests.", .traits = CLI_SWITCH),
	PARAM_STRING("multipath", "-x", "Unless this is disable, a name that exists gets one more path.",
		     .choices = "disable failover multipath"),
	PARAM_OBJECT("multipath_opts", NULL, "How I/O chooses among the paths.", .members = path_choice),
	PARAM_U64("fabrics_connect_timeout_us", "--fabrics-timeout",
		  "The limit for each attempt to connect."),
	PARAM_INTEGER("ctrlr_loss_timeout_sec", "-l",
		      "How long to reconnect. Default 60; 0 is never, -1 for ever.", .minimum = -1,
		      .maximum = INT32_MAX),
	PARAM_U32("reconnect_delay_sec", "-o", "The time between attempts."),
	PARAM_U32("fast_io_fail_timeout_sec", "-u", "How long I/O waits for a reconnect."),
	PARAM_BOOLEAN("prchk_reftag", "-r", NULL, .traits = CLI_SWITCH, .refusal = NO_METADATA),
	PARAM_BOOLEAN("prchk_guard", "-g", NULL, .traits = CLI_SWITCH, .refusal = NO_METADATA),
	PARAM_BOOLEAN("allow_unrecognized_csi", "-U", NULL, .traits = CLI_SWITCH,
		      .refusal = "only the NVM command set can be used"),
	PARAM_STRING("psk", "-k", NULL, .refusal = NO_KEYS),
	PARAM_STRING("dhchap_key", NULL, NULL, .refusal = NO_KEYS),
	PARAM_STRING("dhchap_ctrlr_key", NULL, NULL, .refusal = NO_KEYS),
	HINT_STRING("priority", "-p"),
	HINT_NUMBER("num_io_queues", NULL),
	HINT_NUMBER("max_bdevs", "-m"),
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

const struct method schema_nvme_methods[] = {
	{
		.name = "bdev_nvme_attach_controller",
		.old_name = "construct_nvme_bdev",
		.help = "Attach an NVMe controller, or add a path to one.",
		.result = "The names of its bdevs.",
		.params = attach_controller,
	},
	{
		.name = "bdev_nvme_set_multipath_policy",
		.help = "Choose how I/O is spread over a controller's paths.",
		.params = set_multipath_policy,
	},
	{ 0 },
};
