/*
 * The target as a whole, and its transports. With subsystem.h, namespace.h and controller.h, this is what
 * the control plane sees. Everything in the four is for the control thread, unless it says otherwise; their
 * structs may be read there, and are changed only through functions.
 *
 * A function that takes a done_fn returns 0 and calls it later, exactly once; or fails and never calls it.
 */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "bdev/pool.h"
#include "nvme/address.h"
#include "nvme/nqn.h"
#include "util/error.h"
#include "util/list.h"

#define TARGET_MAX_IO_SIZE (4 * MIB)

/* Which listeners a discovery log shows, compared with the one that the host asked through. */
enum discovery_filter {
	DISCOVERY_MATCH_TRANSPORT = 1 << 0,
	DISCOVERY_MATCH_ADDRESS = 1 << 1,
	DISCOVERY_MATCH_SERVICE = 1 << 2,
};

/* Which reactor a TCP connection would like. The numbers are those of SPDK's enable_placement_id. */
enum placement {
	PLACEMENT_NONE,
	PLACEMENT_NAPI, /* The one that has the other connections of its NIC's queue. */
	PLACEMENT_CPU,	/* The one on the core that takes its packets in. */
};

struct target_options {
	uint32_t max_subsystems;
	uint16_t crdt[3];
	unsigned int discovery_filter;
	unsigned int dhchap_hashes; /* The sets of auth/crypto.h that hosts may use. */
	unsigned int dhchap_groups;
	cpu_set_t cores; /* The reactors that take connections. Empty: all. */

	/* TCP */
	enum placement placement;
	bool zerocopy;
	uint32_t zerocopy_threshold; /* 0 for the default. */
};

struct target_options target_default_options(void);

/* After runtime_start(). It makes the discovery subsystem. */
int target_start(const struct target_options *options, struct error *error);

const struct target_options *target_options(void);

/* Closes the ports, lets I/O in the backends finish, and deletes everything. Call it once. */
void target_stop(done_fn *done, void *context);

/* Until this call listeners only take their addresses, so that no host sees half a configuration. */
int target_open_ports(struct error *error);

/* For the rest of lib/nvmf: a subsystem or a port has been freed, which a stop may be waiting for. */
void target_settle(void);
const struct nvme_instance *target_instance(void);
void target_set_instance(const uint8_t uuid[16]);

/* The names and defaults are those of SPDK's nvmf_create_transport. */
struct transport_options {
	uint32_t max_queue_depth;
	uint32_t max_io_qpairs_per_ctrlr;
	uint32_t in_capsule_data_size;
	uint32_t max_io_size;
	uint32_t max_aq_depth;
	uint32_t kas;	      /* In 100 ms. A host's keep-alive time is rounded up to a multiple of it. */
	uint32_t min_kato;    /* In ms. */
	uint16_t masked_oncs; /* Identify Controller bits of commands that are not to be offered. */
	uint16_t masked_fuses;

	/* TCP */
	bool c2h_success;
	uint32_t sock_priority;
	uint32_t busy_poll_usecs;
	uint32_t busy_poll_budget;
	bool prefer_busy_poll;
	char congestion_control[32]; /* Longer than any name, so that one that is cut stays wrong. */

	/* RDMA */
	bool no_srq;
	bool no_wr_batching;
	uint32_t max_srq_depth;
	uint32_t acceptor_backlog;
};

struct transport {
	struct list link;
	enum nvme_trtype trtype;
	struct transport_options options;
	const struct transport_ops *ops;
	unsigned int ports; /* With those whose queues are still closing. */
};

struct transport_options transport_default_options(void);

/* -EEXIST if it exists, -EINVAL for an option out of range, -ENOTSUP for a type that this build lacks. */
int transport_create(enum nvme_trtype trtype, const struct transport_options *options, struct error *error);

/* Whether a target that starts with these `pools` would take these options. It changes nothing. */
int transport_check(enum nvme_trtype trtype, const struct transport_options *options,
		    const struct bdev_pool_options *pools, struct error *error);

/* Only for one that has never had a listener: it undoes the creation. */
void transport_destroy(struct transport *transport);
struct transport *transport_find(enum nvme_trtype trtype);

/* Of struct transport, in the order of creation. */
const struct list *target_transports(void);

/* What one reactor has served. */
struct poll_group_stats {
	uint64_t admin_qpairs; /* Ever. */
	uint64_t io_qpairs;
	uint64_t current_admin_qpairs;
	uint64_t current_io_qpairs;
	uint64_t current_unassociated_qpairs;
	uint64_t moved_in;
	uint64_t moved_out;
	uint64_t completed_nvme_io;
	uint64_t buffer_waits;
	uint64_t buffer_bytes_in_use;
};

struct poll_group_stats target_poll_group_stats(unsigned int reactor_index);

/* Another discovery service, to which the discovery log sends hosts. */
struct referral {
	struct list link;
	struct nvme_address address;
	char subnqn[NVME_NQN_SIZE];
	bool secure_channel;
};

/* `subnqn` may be NULL for the discovery NQN. -EEXIST and -ENOENT. */
int referral_add(const struct nvme_address *address, const char *subnqn, bool secure_channel,
		 struct error *error);
int referral_remove(const struct nvme_address *address, const char *subnqn, struct error *error);
const struct list *target_referrals(void);
void referrals_clear(void);
