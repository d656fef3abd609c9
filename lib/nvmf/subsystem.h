/* Subsystems, the hosts that may use them, and their listeners. For the control thread: see target.h. */
#pragma once

#include <sys/types.h>

#include "auth/psk.h"
#include "nvme/log.h"
#include "nvmf/keyring.h"
#include "nvmf/target.h"
#include "reactor/reactor.h"
#include "util/hash.h"

#define SUBSYSTEM_MAX_NAMESPACES 65535
#define SUBSYSTEM_MAX_LOOPBACK_USERS 32

/* Who may connect to a loopback address without a key. Root and the daemon's user always may. */
struct loopback_users {
	bool is_limited;
	size_t count;
	uid_t ids[SUBSYSTEM_MAX_LOOPBACK_USERS];
};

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
	struct loopback_users loopback_users; /* Not in SPDK. */
};

struct smart_totals {
	uint64_t bytes_read;
	uint64_t bytes_written;
	uint64_t read_commands;
	uint64_t write_commands;
	uint64_t media_errors;
};

/* Of struct allowed_host, in the order in which they were added. */
struct host_list {
	struct list all;
	struct hash_table by_nqn;
};

struct subsystem {
	struct list link;
	char nqn[NVME_NQN_SIZE];
	struct subsystem_options options;
	bool is_discovery;
	bool is_ready;
	struct host_list hosts;
	struct list listeners;	 /* struct listener */
	struct list controllers; /* struct controller, without those that are closing */
	struct list namespaces;	 /* struct namespace, by ascending NSID; only those that hosts see */

	/* The rest is private to lib/nvmf. */
	struct hash_node by_nqn;
	struct namespace **by_nsid; /* At NSID - 1, also while one is opening or being removed. */
	unsigned int namespace_count;
	struct pending_namespace *pending;
	size_t pending_count;
	struct ns_channel **ns_channels;
	struct smart_totals retired; /* Of the namespaces that are gone. */
	uint64_t created;
	uint16_t last_cntlid;
	struct list closing_controllers;
	struct list fences;
	struct list removals;
	struct task settle;
	bool is_deleted;
	done_fn *deleted;
	void *deleted_context;
};

/* A removed listener, or else host, whose controllers are still closing. Embedded, so removal cannot fail. */
struct removal {
	struct list link;
	struct listener *listener;
	struct allowed_host *host;
	done_fn *done;
	void *context;
};

/* Names in the keyring; empty for none. */
struct host_keys {
	char dhchap[KEY_NAME_SIZE]; /* With this one, each of the host's queues must authenticate. */
	char dhchap_controller[KEY_NAME_SIZE];
	char psk[KEY_NAME_SIZE]; /* With this one it can use only secure listeners, and without it none. */
};

struct allowed_host {
	struct list link;
	struct hash_node by_nqn;
	char nqn[NVME_NQN_SIZE];
	struct host_keys keys;
	struct host_keys previous; /* These still work, so that a change of keys has no gap. */
	struct removal removal;
};

struct listener {
	struct list link;
	struct nvme_address address; /* As it was given, but port 0 is replaced by the one that was picked. */
	uint8_t *ana_states;	     /* Of group i + 1, as enum nvme_ana_state. NULL without ana_reporting. */

	struct subsystem *subsystem;
	struct port *port;
	struct removal removal;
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

/* These three, and adding a host, close the controllers that the new rules would refuse. */
void subsystem_allow_any_host(struct subsystem *subsystem, bool allow);
void subsystem_set_loopback_users(struct subsystem *subsystem, const struct loopback_users *users);
void subsystem_set_host_keys(struct subsystem *subsystem, struct allowed_host *host,
			     const struct host_keys *keys, const struct host_keys *previous);

/* The same after a key has left the keyring. `hostnqn` is NULL for every host. */
void subsystem_close_refused(struct subsystem *subsystem, const char *hostnqn);

/* Whether a controller of the host has last authenticated with this key. */
bool subsystem_host_uses_key(const struct subsystem *subsystem, const char *hostnqn, const char *name);

/* -EEXIST and -ENOENT. `done` comes when the host's connections are gone and its I/O has drained. */
int subsystem_add_host(struct subsystem *subsystem, const char *nqn, const struct host_keys *keys,
		       struct error *error);
int subsystem_remove_host(struct subsystem *subsystem, const char *nqn, done_fn *done, void *context,
			  struct error *error);
struct allowed_host *subsystem_find_host(const struct subsystem *subsystem, const char *nqn);

/*
 * `traddr` is a numeric address. Every ANA group starts in `ana_state`. -EEXIST; -ENODEV without the
 * transport; -EINVAL, also unless all at one address agree on `is_secure`, which demands TLS; or the errno of
 * bind(), such as -EADDRINUSE or -EADDRNOTAVAIL.
 */
int subsystem_add_listener(struct subsystem *subsystem, const struct nvme_address *address,
			   enum nvme_ana_state ana_state, bool is_secure, struct error *error);

/* -ENOENT. `done` comes when the connections through it are gone. */
int subsystem_remove_listener(struct subsystem *subsystem, const struct nvme_address *address, done_fn *done,
			      void *context, struct error *error);
struct listener *subsystem_find_listener(const struct subsystem *subsystem,
					 const struct nvme_address *address);

/* Group 0 means every group. */
int listener_set_ana_state(struct listener *listener, uint32_t group, enum nvme_ana_state state,
			   struct error *error);

/* The rest is private to lib/nvmf. */

/* Optimized if there is no listener or no ANA. */
enum nvme_ana_state listener_ana_state(const struct listener *listener, uint32_t group);
struct listener *subsystem_listener_on(const struct subsystem *subsystem, const struct port *port);
void listener_free(struct listener *listener);

bool subsystem_host_allowed(const struct subsystem *subsystem, const char *hostnqn);

/* Whom a connection's TLS identity names, and the keyring's entry that it was derived from. */
struct tls_peer {
	struct psk_names names;
	uint64_t key_serial;
};

/* For an identity that a host offers: its present key, or its previous one. */
int subsystems_find_psk(const char *identity, bool is_previous, struct psk_candidates *candidates,
			struct tls_peer *peer, struct error *error);

/* One reactor's channels, at NSID - 1. Only that reactor may touch them. */
struct ns_channel **subsystem_ns_channels(const struct subsystem *subsystem, unsigned int reactor_index);

/* Closes its controllers. When they are gone, `done` is called, and the listener or host is freed. */
void subsystem_disconnect(struct subsystem *subsystem, struct removal *removal);

/* A controller or a namespace has been freed, which something may be waiting for. */
void subsystem_settle(struct subsystem *subsystem);

/* For target_start() and target_stop(). */
int subsystems_start(struct error *error);
void subsystems_stop(void);
bool subsystems_are_gone(void);

/* Adding returns 0 or a negative errno. Removing does not free the host, and clearing does. */
void host_list_init(struct host_list *hosts);
struct allowed_host *host_list_find(const struct host_list *hosts, const char *nqn);
int host_list_add(struct host_list *hosts, const char *nqn, struct error *error);
void host_list_remove(struct host_list *hosts, struct allowed_host *host);
void host_list_clear(struct host_list *hosts);
