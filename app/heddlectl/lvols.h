/* Finding pools and volumes, for the commands `pool` and `volume`. A pool is what SPDK calls an lvol store.
 */
#pragma once

#include "client.h"
#include "schema/schema.h"

/* POOL/VOLUME, of two names of at most 63 bytes; with room to let the daemon refuse a longer one. */
#define ALIAS_SIZE 256

/* These give an entry of bdev_lvol_get_lvstores or bdev_lvol_get_lvols as a new reference, or NULL. */
json_t *lvols_find_pool(struct client *client, const char *name, struct error *error);
json_t *lvols_find_volume(struct client *client, const char *name, struct error *error);

/* The first entry of an array whose `member` is `value`, or NULL. */
json_t *lvols_pick(const json_t *entries, const char *member, const char *value);

const char *lvols_pool_of(const json_t *volume);

/* Which subsystem serves each bdev: an object of NQNs, by bdev name. NULL on failure. */
json_t *lvols_exports(const json_t *subsystems);

/* The NQN that serves a volume, or "". */
int lvols_find_export(struct client *client, const json_t *volume, char nqn[ALIAS_SIZE], struct error *error);

/* The snapshot `name` of a volume: POOL/SNAPSHOT or a UUID, or else VOLUME@name or `name` in its pool. */
json_t *lvols_find_snapshot(struct client *client, const json_t *volume, const char *name,
			    struct error *error);

/* Fails if something uses `owner`, which is a volume, or a pool with all of its volumes. */
int lvols_check_unclaimed(struct client *client, const json_t *owner, struct error *error);
