/*
 * A backup's image file: the extended attribute that says which snapshot it holds, and the staging of changes
 * beside it. The image is touched only once they are all on disk, so an interruption never costs a backup.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "client.h"
#include "util/uuid.h"

enum backup_state {
	BACKUP_UNKNOWN, /* It has no attribute. */
	BACKUP_INCOMPLETE,
	BACKUP_CHANGED, /* By somebody else, since it was whole. */
	BACKUP_WHOLE,
};

/* Unless the state is unknown, `uuid` gets the snapshot's. */
enum backup_state backup_image_state(const char *path, char uuid[UUID_TEXT_SIZE]);

/* It does nothing where there are no extended attributes. */
int backup_image_record(const char *path, const char *uuid, bool is_whole, struct error *error);

/* The sparse file that takes the changes, at their offsets in the image. */
int backup_image_staging_path(const char *path, char staging[PATH_MAX], struct error *error);

/* Returns a descriptor that keeps targets and other backups away, or an error. */
int backup_image_lock(const char *path, struct error *error);

/*
 * Once the staging file is flushed, under the lock. `ranges` has JSON objects, one after another: the first
 * with the snapshot's "uuid" and "size", and each with "ranges" as heddle_lvol_get_changes gives them.
 */
int backup_image_commit(const char *path, const char *uuid, const char *ranges, struct error *error);

/* Under the lock. Applies the changes if they are committed, and then returns 1. Otherwise it drops them. */
int backup_image_finish(const char *path, int fd, struct error *error);
