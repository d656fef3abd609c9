/* NVMe controllers through libheddle, with a bdev NAMEnNSID for each namespace. For the control thread. */
#pragma once

#include <heddle/heddle.h>
#include <jansson.h>

#include "bdev/bdev.h"

enum bdev_nvme_id {
	BDEV_NVME_ID_UUID = 1U << 0,
	BDEV_NVME_ID_NGUID = 1U << 1,
	BDEV_NVME_ID_EUI64 = 1U << 2,
	BDEV_NVME_ID_SERIAL = 1U << 3,
};

/* The identifiers of a namespace that another one reports too, and that its bdev therefore does not use. */
struct bdev_nvme_duplicate {
	uint32_t nsid;
	unsigned int ids; /* enum bdev_nvme_id */
};

struct bdev_nvme_duplicates {
	struct bdev_nvme_duplicate *entries; /* From malloc(). */
	size_t count;
};

int bdev_nvme_duplicates_add(struct bdev_nvme_duplicates *list, uint32_t nsid, unsigned int ids);

/* What others may read of an attached controller. */
struct bdev_nvme {
	char name[BDEV_NAME_SIZE];
	struct heddle_controller *handle;
	enum heddle_policy policy;
	struct bdev_nvme_duplicates duplicates;
	json_t *namespaces; /* See remote.h. */
	bool prefers_uuid;
	bool allows_write_cache;
};

/* What only a controller's first path decides. It is copied. */
struct bdev_nvme_options {
	/* With NULL it finds them, by comparing an SSD with those that are there. */
	const struct bdev_nvme_duplicates *duplicates;
	const json_t *namespaces; /* The parameter of that name, or NULL. */
	bool requires_namespaces; /* The attach fails if one of them has been replaced. */
	bool prefers_uuid;	  /* A bdev's UUID is the namespace's, even if that has an NGUID. */
	bool allows_write_cache;
	bool (*namespaces_changed)(const struct bdev_nvme *nvme); /* Returns false to be told again. */
};

struct bdev_nvme *bdev_nvme_find(const char *name);

/* In the order of attaching. NULL gives the first. */
struct bdev_nvme *bdev_nvme_next(const struct bdev_nvme *previous);

/* NULL for a bdev of another module. `ns` may be NULL. */
struct bdev_nvme *bdev_nvme_of(const struct bdev *bdev, const struct heddle_namespace **ns);

/*
 * Attaches a controller, or adds a path to the one of this name; one at a time for each name. The options'
 * strings must last until `done`, which follows a result of 0. The controller goes by itself, with its bdevs,
 * once all of its paths are lost.
 */
int bdev_nvme_attach(const char *name, const char *transport, const struct heddle_connect_options *options,
		     const struct bdev_nvme_options *bdevs, done_fn *done, void *context,
		     struct error *error);

/* Makes the bdevs of those namespaces that can be served now. */
void bdev_nvme_update_bdevs(struct bdev_nvme *nvme);

/* Deletes its bdevs, then shuts it down. `done` may be NULL, and is never called inside this call. */
void bdev_nvme_detach(struct bdev_nvme *nvme, done_fn *done, void *context);

/* The same for all, also those that are still connecting. bdev_delete_all() waits for them. */
void bdev_nvme_detach_all(void);

/* Makes an attach of this name that is still waiting for its peer fail soon. */
void bdev_nvme_cancel(const char *name);

/* Keeps `handle` valid for a worker. A detach meanwhile resets the controller, and waits for the release. */
void bdev_nvme_hold(struct bdev_nvme *nvme);
void bdev_nvme_release(struct bdev_nvme *nvme);

int bdev_nvme_reset(struct bdev_nvme *nvme, done_fn *done, void *context, struct error *error);
void bdev_nvme_set_policy(struct bdev_nvme *nvme, enum heddle_policy policy);

/* As heddle_controller_set_keys(). */
int bdev_nvme_set_keys(struct bdev_nvme *nvme, const char *dhchap_key, const char *dhchap_ctrlr_key,
		       done_fn *done, void *context, struct error *error);

/* Ends the wait for the reset or change of keys that has this context, if any: its `done` gets -ECANCELED. */
void bdev_nvme_stop_waiting(const void *context);
