/* The command line: spdk_nvme_perf's flags, and a few of our own. */
#pragma once

#include <heddle/heddle.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/secret.h"

struct options {
	const char **transports;
	size_t transport_count;
	cpu_set_t cores;
	const char *pattern;
	bool random;
	bool trims; /* In place of each write. */
	uint64_t read_percent;
	uint64_t depth; /* For each job, over all of its queues. */
	uint64_t io_size;
	uint64_t io_unit_size; /* 0: the buffer is in one piece. */
	uint64_t alignment;
	uint64_t seconds; /* 0: until the count is reached. */
	uint64_t warmup_seconds;
	uint64_t io_count; /* For each job. 0: no limit. */
	bool io_count_is_percent;
	uint64_t queues;
	uint64_t unused_queues;
	uint64_t queue_size;
	uint64_t batch;
	uint64_t keep_alive_ms;
	uint64_t error_interval; /* Show every Nth I/O error and go on. 0: stop at the first. */
	unsigned int latency_detail;
	bool multipath;
	enum heddle_policy policy;
	char dhchap_key[SECRET_SIZE];
	char dhchap_ctrlr_key[SECRET_SIZE];
	char psk[SECRET_SIZE];
	uint64_t psk_identity_version;
	uint64_t tls_version; /* Not 0 if a flag asks for TLS. */
	uint64_t zerocopy_threshold;
	uint64_t socket_priority;
	uint64_t busy_poll_usecs;
	uint64_t busy_poll_budget;
	uint64_t transport_tos;
	uint64_t transport_ack_timeout;
	bool prefer_busy_poll;
	const char *congestion_control;
	bool zerocopy;
	bool every_core;
	bool header_digest;
	bool data_digest;
	bool interrupts;
	bool transport_stats;
	bool verify;
	bool json;
	bool help;
	bool version;
};

/* The options point into `argv`. Free them after a failure too. */
int options_parse(struct options *options, int argc, char **argv, struct error *error);
void options_free(struct options *options);
void options_print_help(void);
