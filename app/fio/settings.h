/* The engine's options in a job file. */
#pragma once

#include "catalog.h"

/* After our headers: it defines container_of too, which only a system header may do unwarned. */
#include <fio.h>

struct settings {
	struct thread_data *td; /* fio's: no option may lie at offset 0. */
	char *json_conf;
	char *conf;
	char *hostnqn;
	char *key_files[KEY_USES];
	unsigned int psk_identity_version;
	unsigned int digests;
	int ctrlr_loss_timeout_sec;
	int reconnect_delay_sec;
	int fast_io_fail_timeout_sec;
	int keep_alive_timeout_ms;
	int interrupts;
	int zerocopy;
	unsigned int zerocopy_threshold;
	unsigned int sock_priority;
	unsigned int busy_poll_usecs;
	unsigned int busy_poll_budget;
	int prefer_busy_poll;
	char *congestion_control;
	unsigned int transport_tos;
	unsigned int transport_ack_timeout;

	/* SPDK's, which must be left off. */
	int enable_wrr;
	int enable_vmd;
	int bit_bucket_data_len;
	int initial_zone_reset;
	int zone_append;
	char *pi_chk;
	char *env_context;
	char *rpc_listen_addr;

	/* SPDK's, which have no effect. */
	int ignored;
	char *log_flags;
};

extern struct fio_option settings_options[];

/* Checks a job's options, and reads its configuration file. Free the catalog after a failure too. */
int settings_load(const struct thread_data *td, struct catalog *catalog, struct error *error);
