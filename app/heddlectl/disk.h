/* A disk as a user names it: by its path, or by its bdev's name, UUID or alias. */
#pragma once

#include <limits.h>

#include "saved.h"

#define DISK_NAME_SIZE 256
#define PLAIN_PUNCTUATION "._-"

struct disk {
	char path[PATH_MAX];	 /* As typed, but absolute. Empty if the user named a bdev. */
	char filename[PATH_MAX]; /* What the daemon opens. */
	char bdev[DISK_NAME_SIZE];
	bool has_bdev; /* Otherwise `bdev` is the name that it would get. */

	/* The bdev that the path had when it led to another disk. It may be `bdev`. NULL if there is none. */
	const json_t *former;
};

/* Sets `bdev` to the name that derives from `path`. */
void name_bdev(struct disk *disk);

/*
 * Finds the bdev of what the user typed. A file or a device of that name comes first, then a bdev, then a
 * path that no longer exists. `config` is from saved_fetch(), or NULL in a dry run.
 */
int disk_find(struct disk *disk, struct client *client, const json_t *config, const char *typed,
	      struct error *error);

/* The same for a command that acts on a bdev: it fails if there is none, or if there may be two. */
int disk_find_bdev(struct disk *disk, struct client *client, const json_t *config, const char *typed,
		   struct error *error);
