/* Paths on the command line of any method: where it takes a bdev, a subsystem or a file. */
#pragma once

#include "client.h"

/*
 * Replaces the path of a disk with the name of its bdev or its subsystem, and makes the path of a file
 * absolute. What it cannot resolve stays, for the daemon to judge.
 */
void disk_paths_resolve(struct client *client, const char *method, json_t *params);
