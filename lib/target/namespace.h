/* Namespaces: a bdev under an NSID. For the control thread: see target.h. */
#pragma once

#include "target/subsystem.h"
#include "util/uuid.h"

struct bdev;

/* Zero means the default: the lowest free NSID, the bdev's UUID, that again as the NGUID, the NSID as group.
 */
struct namespace_options {
	uint32_t nsid;
	struct uuid uuid;
	uint8_t nguid[16];
	uint8_t eui64[8];
	uint32_t anagrpid;
	bool no_auto_visible;
	const char *ptpl_file; /* Where reservations persist; NULL if they cannot. */
};

struct namespace
{
	struct list link;
	struct bdev *bdev;
	struct namespace_options options; /* With the defaults filled in. */
	struct list hosts;		  /* struct allowed_host: who sees it, with no_auto_visible. */
};

/*
 * Claims the bdev, opens it on every reactor, then shows it to hosts. *nsid is set at once. -EEXIST for an
 * NSID or identifier that is taken; -EBUSY for a claimed bdev; -ENOSPC; -EINVAL. If the bdev is deleted
 * later, the namespace removes itself.
 */
int namespace_add(struct subsystem *subsystem, struct bdev *bdev, const struct namespace_options *options,
		  uint32_t *nsid, done_fn *done, void *context, struct error *error);

/* Hides it at once. `done` comes when its I/O has drained and the bdev is released. */
int namespace_remove(struct namespace *namespace, done_fn *done, void *context, struct error *error);

/* Finds only what hosts see. */
struct namespace *namespace_find(const struct subsystem *subsystem, uint32_t nsid);

/* -EINVAL without no_auto_visible. Showing or hiding twice is no error, as in SPDK. */
int namespace_show_to_host(struct namespace *namespace, const char *hostnqn, bool visible,
			   struct error *error);

int namespace_set_ana_group(struct namespace *namespace, uint32_t group, struct error *error);
