/* Subsystems, the hosts that may use them, and their listeners. For the control thread: see target.h. */
#pragma once

#include "nvme/log.h"
#include "target/target.h"

#define SUBSYSTEM_MAX_NAMESPACES 65535

/* The names and defaults are those of SPDK's nvmf_create_subsystem. */
struct subsystem_options {
	char serial_number[20 + 1];
	char model_number[40 + 1];
	uint32_t max_namespaces; /* The highest NSID, and the highest ANA group. */
	bool allow_any_host;
	bool ana_reporting;
	uint16_t min_cntlid;
	uint16_t max_cntlid;
	uint32_t dmrsl;
	uint8_t wzsl;
};

struct subsystem {
	struct list link;
	char nqn[NVME_NQN_SIZE];
	struct subsystem_options options;
	bool is_discovery;
	bool is_ready;
	struct list hosts;	 /* struct allowed_host */
	struct list listeners;	 /* struct listener */
	struct list controllers; /* struct controller, without those that are closing */
	struct list namespaces;	 /* struct namespace, by ascending NSID; only those that hosts see */
};

struct allowed_host {
	struct list link;
	char nqn[NVME_NQN_SIZE];
};

struct listener {
	struct list link;
	struct nvme_address address; /* As it was given, but port 0 is replaced by the one that was picked. */
	uint8_t *ana_states;	     /* Of group i + 1, as enum nvme_ana_state. NULL without ana_reporting. */
};

struct subsystem_options subsystem_default_options(void);

/* -EEXIST; -EBUSY while one of that name is being deleted; -EINVAL; -ENOSPC at max_subsystems. */
int subsystem_create(const char *nqn, const struct subsystem_options *options, struct subsystem **subsystem,
		     struct error *error);

/* It can no longer be found from this call on. `done` comes when its bdevs are released. */
int subsystem_delete(struct subsystem *subsystem, done_fn *done, void *context, struct error *error);

struct subsystem *subsystem_find(const char *nqn);

/* Of struct subsystem: the discovery subsystem, then the rest in the order of creation. */
const struct list *target_subsystems(void);

/* A subsystem starts ready. While it is not, Connect is refused in a way that makes hosts try again. */
void subsystem_set_ready(struct subsystem *subsystem, bool ready);

/* Hosts that are connected stay so, as in SPDK. */
void subsystem_allow_any_host(struct subsystem *subsystem, bool allow);

/* -EEXIST and -ENOENT. `done` comes when the host's connections are gone and its I/O has drained. */
int subsystem_add_host(struct subsystem *subsystem, const char *nqn, struct error *error);
int subsystem_remove_host(struct subsystem *subsystem, const char *nqn, done_fn *done, void *context,
			  struct error *error);
struct allowed_host *subsystem_find_host(const struct subsystem *subsystem, const char *nqn);

/*
 * `traddr` is a numeric address. Every ANA group starts in `ana_state`. -EEXIST; -ENODEV without the
 * transport; -EINVAL; or the errno of bind(), such as -EADDRINUSE or -EADDRNOTAVAIL.
 */
int subsystem_add_listener(struct subsystem *subsystem, const struct nvme_address *address,
			   enum nvme_ana_state ana_state, struct error *error);

/* -ENOENT. `done` comes when the connections through it are gone. */
int subsystem_remove_listener(struct subsystem *subsystem, const struct nvme_address *address, done_fn *done,
			      void *context, struct error *error);
struct listener *subsystem_find_listener(const struct subsystem *subsystem,
					 const struct nvme_address *address);

/* Group 0 means every group. */
int listener_set_ana_state(struct listener *listener, uint32_t group, enum nvme_ana_state state,
			   struct error *error);
