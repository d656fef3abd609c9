/*
 * The identity of remote namespaces. A controller's `namespaces` maps each NSID to an entry of the attach's
 * parameter of that name: what the target reported, and the identifiers under which its bdev is served.
 */
#pragma once

#include "module/nvme/nvme.h"

/* Checks the entries of the parameter, and adds them to `namespaces` unless that is NULL. */
int nvme_remote_load(json_t *namespaces, const json_t *list, struct error *error);

/* The reverse, as a new array. */
json_t *nvme_remote_list(const json_t *namespaces);

/* Fails if the NSID now leads to another namespace than the saved one. The error names the remedy. */
int nvme_remote_check(const struct bdev_nvme *nvme, uint32_t nsid, struct error *error);

/* The same, for entries that the caller of an attach has given. */
int nvme_remote_require(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
			struct error *error);

/*
 * Returns true if the namespace must get no bdev, because saved objects depend on the one that had its NSID.
 * Those are then pending.
 */
bool nvme_remote_withhold(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns);

/* Gives the bdev its saved identifiers, if this is the saved namespace. */
void nvme_remote_restore(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
			 struct bdev *bdev);

/* Notes what the bdev serves. Returns 1 if that is news, 0, or -ENOMEM. */
int nvme_remote_record(struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
		       const struct bdev *bdev);

/* A new list, in which the namespace that has this NSID now takes the saved one's place. NULL on failure. */
json_t *nvme_remote_accept(const struct bdev_nvme *nvme, uint32_t nsid, bool has_new_uuid,
			   struct error *error);
