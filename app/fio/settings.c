/* The table of options: those of SPDK's two engines, and the bounds on reconnecting. */
#include "settings.h"

#include <optgroup.h>

#include "util/text.h"

#define OPTION(option_name, option_type, member, text)                                           \
	.name = (option_name), .lname = (option_name), .type = FIO_OPT_##option_type,            \
	.off1 = offsetof(struct settings, member), .help = (text), .category = FIO_OPT_C_ENGINE, \
	.group = FIO_OPT_G_INVALID
#define NO_EFFECT(option_name) \
	OPTION(option_name, INT, ignored, "Accepted for compatibility with SPDK; has no effect")
#define REFUSED(option_name, option_type, member) OPTION(option_name, option_type, member, "Not supported")
#define BOTH_DIGESTS (HEDDLE_CONNECT_HEADER_DIGEST | HEDDLE_CONNECT_DATA_DIGEST)

struct fio_option settings_options[] = {
	{ OPTION("spdk_json_conf", STR_STORE, json_conf,
		 "SPDK configuration file that names the controllers") },
	{ OPTION("spdk_conf", STR_STORE, conf, "SPDK configuration file, as JSON or in the older INI form") },
	{ OPTION("hostnqn", STR_STORE, hostnqn, "Host NQN") },
	{ OPTION("dhchap_key", STR_STORE, key_files[KEY_DHCHAP], "File with the host's DH-HMAC-CHAP key") },
	{ OPTION("dhchap_ctrlr_key", STR_STORE, key_files[KEY_DHCHAP_CTRLR],
		 "File with the controller's DH-HMAC-CHAP key") },
	{ OPTION("psk", STR_STORE, key_files[KEY_PSK], "File with the key for TLS") },
	{ OPTION("psk_identity_version", INT, psk_identity_version,
		 "TLS PSK identity version to try first: 0 or 1"),
	  .maxval = 1 },
	{ OPTION("digest_enable", STR, digests, "NVMe/TCP digests"),
	  .posval = { { .ival = "NONE", .oval = 0 },
		      { .ival = "HEADER", .oval = HEDDLE_CONNECT_HEADER_DIGEST },
		      { .ival = "DATA", .oval = HEDDLE_CONNECT_DATA_DIGEST },
		      { .ival = "BOTH", .oval = BOTH_DIGESTS },
		      { .ival = "none", .oval = 0 },
		      { .ival = "header", .oval = HEDDLE_CONNECT_HEADER_DIGEST },
		      { .ival = "data", .oval = HEDDLE_CONNECT_DATA_DIGEST },
		      { .ival = "both", .oval = BOTH_DIGESTS } } },
	{ OPTION("ctrlr_loss_timeout_sec", INT, ctrlr_loss_timeout_sec,
		 "How long to try to reconnect; 0 never tries, -1 tries forever"),
	  .def = "60" },
	{ OPTION("reconnect_delay_sec", INT, reconnect_delay_sec, "Time between attempts to reconnect") },
	{ OPTION("fast_io_fail_timeout_sec", INT, fast_io_fail_timeout_sec,
		 "How long I/O waits for a reconnect") },
	{ OPTION("keep_alive_timeout_ms", INT, keep_alive_timeout_ms,
		 "How long a target may be silent before its connection counts as failed") },
	{ OPTION("enable_interrupts", BOOL, interrupts, "Sleep rather than spin while waiting") },
	{ OPTION("zerocopy", BOOL, zerocopy, "TCP: write with MSG_ZEROCOPY") },
	{ OPTION("zerocopy_threshold", INT, zerocopy_threshold,
		 "Smallest send that uses zero-copy, in bytes"),
	  .maxval = INT32_MAX },
	{ OPTION("sock_priority", INT, sock_priority, "TCP: the sockets' SO_PRIORITY"), .maxval = INT32_MAX },
	{ OPTION("busy_poll_usecs", INT, busy_poll_usecs, "TCP: poll the NIC's queue too (SO_BUSY_POLL)"),
	  .maxval = INT32_MAX },
	{ OPTION("busy_poll_budget", INT, busy_poll_budget, "Packets per busy poll"), .maxval = UINT16_MAX },
	{ OPTION("prefer_busy_poll", BOOL, prefer_busy_poll,
		 "Keep the NIC's interrupts off while busy polling") },
	{ OPTION("congestion_control", STR_STORE, congestion_control,
		 "TCP: the congestion control algorithm, such as cubic") },
	{ OPTION("transport_tos", INT, transport_tos, "RDMA: the traffic class, 4 times the DSCP"),
	  .maxval = UINT8_MAX },
	{ OPTION("transport_ack_timeout", INT, transport_ack_timeout,
		 "RDMA: retransmit after 4.096 us * 2^N"),
	  .maxval = HEDDLE_MAX_ACK_TIMEOUT },

	{ REFUSED("enable_wrr", INT, enable_wrr) },
	{ REFUSED("enable_vmd", INT, enable_vmd) },
	{ REFUSED("bit_bucket_data_len", INT, bit_bucket_data_len) },
	{ REFUSED("initial_zone_reset", INT, initial_zone_reset) },
	{ REFUSED("zone_append", INT, zone_append) },
	{ REFUSED("pi_chk", STR_STORE, pi_chk) },
	{ REFUSED("env_context", STR_STORE, env_context) },
	{ REFUSED("spdk_rpc_listen_addr", STR_STORE, rpc_listen_addr) },

	{ OPTION("log_flags", STR_STORE, log_flags, "Accepted for compatibility with SPDK; has no effect") },
	{ NO_EFFECT("spdk_mem") },
	{ NO_EFFECT("spdk_single_seg") },
	{ NO_EFFECT("spdk_tracing") },
	{ NO_EFFECT("mem_size_mb") },
	{ NO_EFFECT("shm_id") },
	{ NO_EFFECT("enable_sgl") },
	{ NO_EFFECT("sge_size") },
	{ NO_EFFECT("disable_pcie_sgl_merge") },
	{ NO_EFFECT("print_qid_mappings") },
	/* These only refine enable_wrr, or apply to namespaces with metadata, which are refused. */
	{ NO_EFFECT("arbitration_burst") },
	{ NO_EFFECT("low_weight") },
	{ NO_EFFECT("medium_weight") },
	{ NO_EFFECT("high_weight") },
	{ NO_EFFECT("wrr_priority") },
	{ NO_EFFECT("pi_act") },
	{ NO_EFFECT("md_per_io_size") },
	{ NO_EFFECT("apptag") },
	{ NO_EFFECT("apptag_mask") },
	{ .name = NULL },
};

static int check_refused(const struct thread_data *td, struct error *error)
{
	const struct settings *settings = td->eo;
	const struct {
		bool used;
		const char *name;
		const char *reason;
	} refusals[] = {
		{ settings->enable_wrr, "enable_wrr", "all queues have the same priority" },
		{ settings->enable_vmd, "enable_vmd", "devices behind a VMD cannot be used" },
		{ settings->bit_bucket_data_len, "bit_bucket_data_len", "all data is transferred" },
		{ settings->initial_zone_reset, "initial_zone_reset", "zoned namespaces cannot be used" },
		{ settings->zone_append, "zone_append", "zoned namespaces cannot be used" },
		{ td->o.zone_mode == ZONE_MODE_ZBD, "zonemode=zbd", "zoned namespaces cannot be used" },
		{ settings->pi_chk, "pi_chk", "namespaces with protection information cannot be used" },
		{ settings->env_context, "env_context", "no options are passed to DPDK" },
		{ settings->rpc_listen_addr, "spdk_rpc_listen_addr", "the engine has no RPC server" },
		{ td->o.io_submit_mode == IO_MODE_OFFLOAD, "io_submit_mode=offload",
		  "a job's queues belong to its own thread" },
		{ td->o.mem_type != MEM_MALLOC, "iomem", "the engine allocates the buffers" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(refusals); i++) {
		if (refusals[i].used)
			return error_set(error, -EOPNOTSUPP, "%s is not supported: %s; leave it out",
					 refusals[i].name, refusals[i].reason);
	}
	return 0;
}

static int check_timeouts(const struct settings *settings, struct error *error)
{
	if (settings->ctrlr_loss_timeout_sec < -1)
		return error_set(error, -EINVAL, "ctrlr_loss_timeout_sec must be -1 or more");
	if (settings->reconnect_delay_sec < 0 || settings->fast_io_fail_timeout_sec < 0 ||
	    settings->keep_alive_timeout_ms < 0)
		return error_set(error, -EINVAL,
				 "reconnect_delay_sec, fast_io_fail_timeout_sec and keep_alive_timeout_ms "
				 "must not be negative");
	return 0;
}

static struct heddle_connect_options options_of(const struct settings *settings)
{
	return (struct heddle_connect_options){
		.flags = settings->digests |
			 (settings->psk_identity_version ? HEDDLE_CONNECT_TLS_IDENTITY_1 : 0) |
			 (settings->zerocopy ? HEDDLE_CONNECT_ZEROCOPY : 0) |
			 (settings->prefer_busy_poll ? HEDDLE_CONNECT_PREFER_BUSY_POLL : 0),
		.zerocopy_threshold = settings->zerocopy_threshold,
		.socket_priority = settings->sock_priority,
		.busy_poll_usecs = settings->busy_poll_usecs,
		.busy_poll_budget = settings->busy_poll_budget,
		.transport_tos = settings->transport_tos,
		.transport_ack_timeout = settings->transport_ack_timeout,
	};
}

int settings_load(const struct thread_data *td, struct catalog *catalog, struct error *error)
{
	const struct settings *settings = td->eo;

	*catalog = (struct catalog){
		.path = settings->json_conf ? settings->json_conf : settings->conf,
		.defaults.options = options_of(settings),
		.timeouts =
			json_pack("{si si si si}", "ctrlr_loss_timeout_sec", settings->ctrlr_loss_timeout_sec,
				  "reconnect_delay_sec", settings->reconnect_delay_sec,
				  "fast_io_fail_timeout_sec", settings->fast_io_fail_timeout_sec,
				  "keep_alive_timeout_ms", settings->keep_alive_timeout_ms),
	};
	if (!catalog->timeouts)
		return error_set_errno(error, -ENOMEM, "cannot keep the options");
	text_copy(catalog->defaults.congestion_control, sizeof(catalog->defaults.congestion_control),
		  settings->congestion_control ?: "");
	if (check_refused(td, error) || check_timeouts(settings, error))
		return error->code;
	if (settings->json_conf && settings->conf)
		return error_set(error, -EINVAL, "spdk_conf and spdk_json_conf are both set; keep one");
	if (settings->hostnqn &&
	    !text_copy(catalog->defaults.id.hostnqn, NVME_NQN_MAX_LENGTH + 1, settings->hostnqn))
		return error_set(error, -EINVAL, "hostnqn is longer than %d bytes", NVME_NQN_MAX_LENGTH);
	for (enum key_use use = 0; use < KEY_USES; use++) {
		if (security_set_key_file(&catalog->defaults.security, use, settings->key_files[use], error))
			return error->code;
	}
	return catalog->path ? catalog_read(td, catalog, error) : 0;
}
