/*
 * A change of a store. Operations go one at a time, and each is planned when its turn has come, against the
 * catalog as it is then. For the control thread.
 */
#pragma once

#include "module/lvol/commit.h"
#include "module/lvol/life.h"
#include "module/lvol/store.h"

struct lvol_pause {
	struct bdev_lock lock;
	struct bdev *bdev;
	struct lvol_operation *operation;
};

/* Embedded by its caller, who zeroes it and sets `plan`, `done` and the arguments that plan.h names. */
struct lvol_operation {
	/* Returns 0 or an error. After -EAGAIN it runs again when the background has got further. */
	int (*plan)(struct lvol_operation *operation);
	/* Never inside lvol_operation_submit(). */
	void (*done)(struct lvol_operation *operation, const struct error *error);

	struct uuid volume;
	struct uuid other;
	const char *name;
	uint64_t size; /* In bytes. */
	bool flag;
	uint8_t number;
	size_t count;
	struct uuid *volumes;
	const char *const *names;
	struct uuid result;

	/* What the plan sets. Its arrays have room for every node and for two more for each volume named. */
	struct lvol_store *store;
	struct error error;
	struct lvol_commit commit;
	struct lvol_node **nodes; /* Those of the changes. */
	struct lvol_pause *pauses;
	size_t pause_count;
	struct lvol_node *to_delete; /* Its bdev and namespaces go first. */
	struct lvol_external *external;
	bool configures;
	struct lvol_settings settings;
	bool deletes_store;
	bool plans_again; /* After its commit. */
	bool has_committed;

	struct list link;
	size_t waiting;
};

void lvol_operation_submit(struct lvol_store *store, struct lvol_operation *operation);

/* Ends it with -ESHUTDOWN if it only waits. */
void lvol_operation_cancel(struct lvol_operation *operation);

/* For the store. The first makes way for what waits, and ends all that waits if the store is closing. */
void lvol_operations_preempt(struct lvol_store *store);
void lvol_operations_unpark(struct lvol_store *store);
void lvol_operations_run(struct lvol_store *store);
