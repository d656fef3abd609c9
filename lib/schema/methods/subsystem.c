/* Descriptors of the methods for subsystems and their namespaces, hosts and listeners. */
#include "schema/methods/methods.h"

#define PARAM_NQN PARAM_STRING("nqn", NULL, "The subsystem's NQN.", .traits = REQUIRED)
#define PARAM_NQN_OR_DISCOVERY                                                            \
	PARAM_STRING("nqn", NULL, "The subsystem's NQN, which may be the discovery NQN.", \
		     .traits = REQUIRED | CLI_DISCOVERY)
#define PARAM_NSID PARAM_U32("nsid", NULL, "The namespace.", .traits = REQUIRED)
#define PARAM_HOST PARAM_STRING("host", NULL, "The host's NQN.", .traits = REQUIRED)
#define PARAM_LOOPBACK_USERS(...)                                                                  \
	PARAM_STRINGS("loopback_users", NULL,                                                      \
		      "The IDs of the users who may connect to a loopback address without a key, " \
		      "besides root and the daemon's user; or any. Not in SPDK.",                  \
		      __VA_ARGS__)

static const struct param nqn_only[] = { PARAM_NQN, PARAM_TARGET("-t"), { 0 } };

static const struct param create_subsystem[] = {
	PARAM_NQN,
	PARAM_STRING("serial_number", "-s", "ASCII.", .maximum = 20,
		     DEFAULT_STRING(SUBSYSTEM_DEFAULT_SERIAL_NUMBER)),
	PARAM_STRING("model_number", "-d", "ASCII.", .maximum = 40,
		     DEFAULT_STRING(SUBSYSTEM_DEFAULT_MODEL_NUMBER)),
	PARAM_BOOLEAN("allow_any_host", "-a", "Admit hosts that were not added.", .traits = CLI_SWITCH),
	PARAM_U32("max_namespaces", "-m", "The highest NSID and ANA group.",
		  DEFAULT_ALSO_FOR_ZERO(SUBSYSTEM_DEFAULT_MAX_NAMESPACES)),
	PARAM_BOOLEAN("ana_reporting", "-r", "Tell hosts each listener's ANA states.", .traits = CLI_SWITCH),
	PARAM_U16("min_cntlid", "-i", "The lowest controller ID.",
		  DEFAULT_VALUE(SUBSYSTEM_DEFAULT_MIN_CNTLID)),
	PARAM_U16("max_cntlid", "-I", "The highest controller ID.",
		  DEFAULT_VALUE(SUBSYSTEM_DEFAULT_MAX_CNTLID)),
	PARAM_U32("dmrsl", NULL, "The most blocks in one Deallocate range.",
		  DEFAULT_VALUE(SUBSYSTEM_DEFAULT_DMRSL)),
	PARAM_U8("wzsl", NULL, "Write Zeroes covers at most 2^wzsl times 4 KiB.",
		 DEFAULT_VALUE(SUBSYSTEM_DEFAULT_WZSL)),
	PARAM_INTEGER("max_discard_size_kib", "--max-discard-size", "The older form of dmrsl.",
		      .maximum = INT32_MAX),
	PARAM_U64("max_write_zeroes_size_kib", "--max-write-zeroes-size", "The older form of wzsl."),
	PARAM_BOOLEAN("passthrough", "-p", NULL, .traits = CLI_SWITCH,
		      .refusal = "commands are never passed on to a backend unparsed"),
	PARAM_BOOLEAN("enable_nssr", "-n", NULL, .traits = CLI_SWITCH,
		      .refusal = "Heddle has no NVM Subsystem Reset"),
	PARAM_LOOPBACK_USERS(.traits = 0),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param get_subsystems[] = {
	PARAM_STRING("nqn", NULL, "Only this one."),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param namespace[] = {
	PARAM_U32("nsid", "-n", "Default: the lowest that is free."),
	PARAM_STRING("bdev_name", NULL, "The bdev, which no other namespace may use.", .traits = REQUIRED),
	PARAM_STRING("uuid", "-u", "Default: the bdev's. A RAM disk gets a new one at every start."),
	PARAM_STRING("nguid", "-g", "32 hexadecimal digits; all zeros for none. Default: the bdev's UUID."),
	PARAM_STRING("eui64", "-e", "16 hexadecimal digits. Default: none."),
	PARAM_U32("anagrpid", "-a", "The ANA group. Default: the NSID."),
	PARAM_STRING("ptpl_file", "-p", "Where reservations persist. Default: in the state directory."),
	PARAM_BOOLEAN("no_auto_visible", "-i",
		      "Show the namespace only to hosts added with nvmf_ns_add_host.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("exclusive", NULL,
		      "Declare that no other machine uses the remote bdev. This enables reservations."),
	PARAM_STRING("moved_from", NULL,
		     "Set by a move: the original bdev, after which the reservation file is named.",
		     .maximum = 255),
	HINT_SWITCH("hide_metadata", "-N"),
	{ 0 },
};

static const struct param add_ns[] = {
	PARAM_NQN,
	PARAM_OBJECT("namespace", NULL, "The namespace.", .traits = REQUIRED, .members = namespace),
	PARAM_BOOLEAN("keep_reservations", NULL,
		      "When adding a namespace again, keep the reservations that the state directory has for "
		      "this subsystem and bdev. This parameter is not saved."),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param remove_ns[] = { PARAM_NQN, PARAM_NSID, PARAM_TARGET("-t"), { 0 } };

static const struct param set_ns_ana_group[] = {
	PARAM_NQN,
	PARAM_NSID,
	PARAM_U32("anagrpid", NULL, "The ANA group.", .traits = REQUIRED, .minimum = 1),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param ns_host[] = { PARAM_NQN, PARAM_NSID, PARAM_HOST, PARAM_TARGET("-t"), { 0 } };

static const struct param add_host[] = {
	PARAM_NQN,
	PARAM_HOST,
	PARAM_PSK(NULL),
	PARAM_DHCHAP_KEY,
	PARAM_DHCHAP_CTRLR_KEY,
	PARAM_KEY("previous_psk", NULL,
		  "The previous TLS key, still accepted after nvmf_subsystem_set_keys. Not in SPDK."),
	PARAM_KEY("previous_dhchap_key", NULL,
		  "The previous dhchap_key, still accepted after nvmf_subsystem_set_keys."),
	PARAM_KEY("previous_dhchap_ctrlr_key", NULL,
		  "The controller key that goes with previous_dhchap_key."),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param set_keys[] = {
	PARAM_NQN,
	PARAM_HOST,
	PARAM_DHCHAP_KEY,
	PARAM_DHCHAP_CTRLR_KEY,
	PARAM_KEY(
		"psk", NULL,
		"A new key for TLS. If only psk is given, the DH-HMAC-CHAP keys are unchanged. Not in SPDK."),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param revoke_keys[] = { PARAM_NQN, PARAM_HOST, { 0 } };

static const struct param set_users[] = { PARAM_NQN, PARAM_LOOPBACK_USERS(.traits = REQUIRED), { 0 } };

static const struct param remove_host[] = {
	PARAM_NQN,
	PARAM_HOST,
	PARAM_U64("timeout_ms", "-T", "How long to wait for its I/O to drain.", DEFAULT_ALSO_FOR_ZERO(15000)),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param allow_any_host[] = {
	PARAM_NQN,
	PARAM_BOOLEAN("allow_any_host", "-e --enable !-d !--disable",
		      "Turning it off disconnects unlisted hosts.", .traits = REQUIRED),
	PARAM_TARGET("-t"),
	{ 0 },
};

static const struct param group_state[] = {
	PARAM_U32("ana_group", NULL, "The group.", .traits = REQUIRED, .minimum = 1),
	PARAM_STRING("ana_state", NULL, "Its state.", .traits = REQUIRED, .choices = ANA_STATES),
	{ 0 },
};

static const struct param add_listener[] = {
	PARAM_NQN_OR_DISCOVERY,
	PARAM_ADDRESS("listen_address"),
	PARAM_STRING("ana_state", "-n", "The initial state of every ANA group.", DEFAULT_STRING("optimized"),
		     .choices = ANA_STATES),
	PARAM_OBJECTS("ana_states", NULL, "Groups that begin in another state. Not in SPDK.",
		      .members = group_state),
	PARAM_BOOLEAN("secure_channel", "-k", "Demand TLS. Only hosts with a psk can connect.",
		      .traits = CLI_SWITCH),
	PARAM_STRING("sock_impl", "-S", "ssl is the same as secure_channel; the others have no effect.",
		     .choices = "posix uring ssl"),
	HINT_NUMBER("numa_id", NULL),
	PARAM_TARGET("-p"),
	{ 0 },
};

static const struct param remove_listener[] = {
	PARAM_NQN_OR_DISCOVERY,
	PARAM_ADDRESS("listen_address"),
	PARAM_TARGET("-p"),
	{ 0 },
};

static const struct param set_ana_state[] = {
	PARAM_NQN,
	PARAM_ADDRESS("listen_address"),
	PARAM_STRING("ana_state", "-n", "The new state.", .traits = REQUIRED, .choices = ANA_STATES),
	PARAM_U32("anagrpid", "-g", "Default: every group."),
	PARAM_TARGET("-p"),
	{ 0 },
};

const struct method schema_subsystem_methods[] = {
	{
		.name = "nvmf_create_subsystem",
		.old_name = "nvmf_subsystem_create",
		.help = "Make a subsystem, closed to all hosts unless allow_any_host is set.",
		.positionals = "nqn",
		.params = create_subsystem,
	},
	{
		.name = "nvmf_delete_subsystem",
		.old_name = "delete_nvmf_subsystem",
		.help = "Delete a subsystem and end its connections. Its bdevs stay.",
		.positionals = "nqn",
		.params = nqn_only,
	},
	{
		.name = "nvmf_get_subsystems",
		.old_name = "get_nvmf_subsystems",
		.help = "List subsystems.",
		.result =
			"An array of {nqn, subtype, listen_addresses, allow_any_host, hosts, serial_number, "
			"model_number, namespaces, loopback_users, ...}. The discovery subsystem is first.",
		.positionals = "nqn",
		.params = get_subsystems,
	},
	{
		.name = "nvmf_subsystem_add_ns",
		.help = "Export a bdev as a namespace.",
		.result = "The NSID.",
		.positionals = "nqn bdev_name",
		.params = add_ns,
		.ignores_unknown = true,
	},
	{
		.name = "nvmf_subsystem_remove_ns",
		.help = "Remove a namespace, and wait for its I/O to drain.",
		.positionals = "nqn nsid",
		.params = remove_ns,
	},
	{
		.name = "nvmf_subsystem_set_ns_ana_group",
		.help = "Move a namespace to another ANA group.",
		.positionals = "nqn nsid anagrpid",
		.params = set_ns_ana_group,
	},
	{
		.name = "nvmf_ns_add_host",
		.help = "Make a namespace that has no_auto_visible visible to a host.",
		.positionals = "nqn nsid host",
		.params = ns_host,
	},
	{
		.name = "nvmf_ns_remove_host",
		.help = "Hide a namespace that has no_auto_visible from a host.",
		.positionals = "nqn nsid host",
		.params = ns_host,
	},
	{
		.name = "nvmf_subsystem_add_host",
		.help = "Let a host connect.",
		.positionals = "nqn host",
		.params = add_host,
		.ignores_unknown = true,
	},
	{
		.name = "nvmf_subsystem_set_keys",
		.help = "Replace a host's keys. A DH-HMAC-CHAP key that is left out is dropped. The previous "
			"keys work until they are removed or revoked.",
		.positionals = "nqn host",
		.params = set_keys,
	},
	{
		.name = "heddle_revoke_previous_keys",
		.help = "Stop accepting the keys that a host had before, and end the connections that used "
			"them.",
		.positionals = "nqn host",
		.params = revoke_keys,
	},
	{
		.name = "heddle_set_loopback_users",
		.help = "Choose which local users may use a subsystem, and disconnect the others.",
		.positionals = "nqn loopback_users",
		.params = set_users,
	},
	{
		.name = "nvmf_subsystem_remove_host",
		.help = "Revoke a host's access, and wait for its connections to end.",
		.positionals = "nqn host",
		.params = remove_host,
	},
	{
		.name = "nvmf_subsystem_allow_any_host",
		.help = "Open a subsystem to all hosts, or close it.",
		.positionals = "nqn",
		.params = allow_any_host,
	},
	{
		.name = "nvmf_subsystem_add_listener",
		.help = "Serve a subsystem at an address. Port 0 picks a free one.",
		.positionals = "nqn",
		.params = add_listener,
		.ignores_unknown = true,
	},
	{
		.name = "nvmf_subsystem_remove_listener",
		.help = "Remove a listener, and end its connections.",
		.positionals = "nqn",
		.params = remove_listener,
	},
	{
		.name = "nvmf_subsystem_listener_set_ana_state",
		.help = "Set a listener's ANA state.",
		.positionals = "nqn",
		.params = set_ana_state,
	},
	{
		.name = "nvmf_subsystem_get_listeners",
		.help = "List a subsystem's listeners.",
		.result = "An array of {address, ana_states: [{ana_group, ana_state}], secure_channel}.",
		.positionals = "nqn",
		.params = nqn_only,
	},
	{
		.name = "nvmf_subsystem_get_controllers",
		.help = "List the hosts that are connected.",
		.result = "An array of {cntlid, cntrltype, hostnqn, hostid, num_io_qpairs}.",
		.positionals = "nqn",
		.params = nqn_only,
	},
	{
		.name = "nvmf_subsystem_get_qpairs",
		.help = "List a subsystem's queues.",
		.result = "An array of {cntlid, qid, state, thread, hostnqn, listen_address, peer_address}.",
		.positionals = "nqn",
		.params = nqn_only,
	},
	{ 0 },
};
