/* The "uuid" and "identity" in a bdev's saved call. The second says which storage the first stands for. */
#pragma once

#include "bdev/bdev.h"
#include "control/call.h"

/* Adds both to the creation that is being saved. call->saved is then no longer call->params. */
void identity_save(struct call *call, const struct uuid *uuid, const char *identity);

/* Ends such a creation. A restore saves what an earlier release, or heddle_accept_disk, had left out. */
void identity_finish_creation(struct call *call, struct bdev *bdev);

bool identity_is_any_volume_missing(void);

/* Fails if one of the objects, whose keys are in `users`, has identifiers of its own. Takes over `users`. */
int identity_check_users(json_t *users, struct error *error);

/* For heddle_accept_disk's `check`: with "new_uuid", it puts one into call->saved. */
int identity_renew_uuid(struct call *call);

/* Fails with -EMEDIUMTYPE, naming both disks and the ways to serve them. `path` is NULL but for a file. */
int identity_report_mismatch(const char *bdev_name, const char *path, const char *saved, const char *found,
			     bool is_restoring, struct error *error);
