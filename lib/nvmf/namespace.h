/* Namespaces: a bdev under an NSID. For the control thread: see target.h. */
#pragma once

#include "bdev/lock.h"
#include "nvmf/reservation/reservation.h"
#include "nvmf/shutdown.h"
#include "nvmf/subsystem.h"
#include "util/io_stats.h"

/* With a UUID after it, the name of a ptpl_file that the target has chosen, in its state directory. */
#define NAMESPACE_RESERVATIONS_PREFIX "reservations-"

/* Zero means the default: the lowest free NSID, the bdev's identifiers, the NSID as group. */
struct namespace_options {
	uint32_t nsid;
	struct uuid uuid;
	uint8_t nguid[16];
	uint8_t eui64[8];
	uint32_t anagrpid;
	bool no_auto_visible;
	bool without_nguid; /* For a disk taken over from nvmet, which reported none. */
	bool without_eui64;
	bool is_exclusive;     /* No other machine uses its bdev, although that is shared. */
	const char *ptpl_file; /* Where reservations persist; NULL if they cannot. */
};

enum namespace_state {
	NAMESPACE_OPENING,
	NAMESPACE_LIVE,
	NAMESPACE_REMOVING,
};

struct namespace
{
	struct list link;
	struct bdev *bdev;
	struct namespace_options options; /* With the defaults filled in. */
	struct host_list hosts;		  /* Who sees it, with no_auto_visible. */

	/* The rest is private to lib/nvmf. */
	struct subsystem *subsystem;
	enum namespace_state state;
	struct bdev_claim claim;
	char owner[sizeof("subsystem ") + NVME_NQN_SIZE];
	struct ns_channel *ns_channels; /* One for each reactor. */
	uint64_t generation;
	struct reservation reservation;
	struct hash_node by_ptpl_file; /* Its key is NULL unless it has claimed its file. */
	struct work load;
	struct reactor_iter iter;
	struct bdev_drain drain;
	struct shutdown_flush flush;
	struct redirect *redirect; /* NULL unless it is being moved. */
	bool is_unwanted;	   /* It is to be removed as soon as it has opened. */
	bool is_drained;
	bool is_known_to_hosts; /* As it is now, from before an upgrade. */
	struct error failure;	/* Of the opening. */
	done_fn *done;
	void *context;
};

/*
 * Claims the bdev, opens it on every reactor, then shows it to hosts. *nsid is set at once. -EEXIST for an
 * NSID or identifier that is taken; -EBUSY for a claimed bdev; -ENOSPC; -EINVAL. If the bdev is deleted
 * later, the namespace removes itself.
 */
int namespace_add(struct subsystem *subsystem, struct bdev *bdev, const struct namespace_options *options,
		  uint32_t *nsid, done_fn *done, void *context, struct error *error);

/* Hides it at once. `done` comes when its I/O has drained and the bdev is released. */
void namespace_remove(struct namespace *ns, done_fn *done, void *context);

/* Finds only what hosts see. */
struct namespace *namespace_find(const struct subsystem *subsystem, uint32_t nsid);

/* NULL unless hosts see the bdev as a namespace. */
struct namespace *namespace_of_bdev(const struct bdev *bdev);

/* Whether a namespace keeps its reservations there. */
bool namespace_has_ptpl_file(const char *path);

/* -EINVAL without no_auto_visible. Showing or hiding twice is no error, as in SPDK. */
int namespace_show_to_host(struct namespace *ns, const char *hostnqn, bool visible, struct error *error);

int namespace_set_ana_group(struct namespace *ns, uint32_t group, struct error *error);

/* Of the commands that passed its checks. Reading them does not pause I/O. */
void namespace_add_io_totals(const struct namespace *ns, struct io_totals *totals);

/* The rest is private to lib/nvmf. */

/* Removes it, in whatever state it is. */
void namespace_discard(struct namespace *ns);

/* Frees it if it has drained and no reservation command or shutdown still uses it. */
/* For redirect.c. */
void namespace_continue_removal(struct namespace *ns);
void namespace_announce_change(const struct namespace *ns);

/* NULL, or the bdev that takes its I/O in place of its own while it is being moved. */
struct bdev *namespace_filter(const struct namespace *ns);

/* Waits for the commands that it has admitted. */
void namespace_drain(struct namespace *ns, struct bdev_drain *drain,
		     void (*drained)(struct bdev_drain *drain));

/* Frees it if it has drained and no reservation command still uses it. */
void namespace_free_if_unused(struct namespace *ns);

void namespace_add_smart_totals(const struct namespace *ns, struct smart_totals *totals);
