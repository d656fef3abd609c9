/* The files that heddlectl keeps in the daemon's state directory. */
#pragma once

#include <limits.h>

#include "client.h"

/* `path` is empty if the target saves nothing. */
int state_folder_find(struct client *client, char path[PATH_MAX], struct error *error);

/*
 * Between these two, root acts on files as the owner of `folder`. So what it makes there is the daemon's, and
 * a link that the daemon's user has put there leads nowhere that this user could not go.
 */
void state_folder_enter(const char *folder);
void state_folder_leave(void);

/* Keeps the UUID of a file's bdev, whose parameters are `saved`, for the next export of the same storage. */
int state_folder_remember(const char *folder, const json_t *saved, const char *uuid, bool had_keys,
			  struct error *error);

/* Whether hosts needed keys for the path when it was last unexported. */
bool state_folder_had_keys(const char *folder, const char *filename);

/* {uuid, identity} as a new reference, or NULL. */
json_t *state_folder_recall(const char *folder, const char *filename);
