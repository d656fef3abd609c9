/* An exported disk: the names that derive from its path, and its calls in the saved configuration. */
#pragma once

#include <limits.h>

#include "client.h"
#include "nvme/address.h"

#define NAME_SIZE 64
#define SERIAL_LENGTH 20
#define PLAIN_PUNCTUATION "._-"

struct disk {
	char path[PATH_MAX];	 /* As typed, but absolute. */
	char filename[PATH_MAX]; /* What the daemon opens. */
	char bdev[NAME_SIZE];
	char nqn[NVME_NQN_SIZE];
	char serial[SERIAL_LENGTH + 1];
	struct nvme_address address;
	json_t *users; /* The subsystem's loopback_users. */
};

void name_bdev(struct disk *disk);
void name_subsystem(struct disk *disk, const char *nqn);

int fetch_config(struct client *client, json_t **config, struct error *error);
const json_t *find_call(const json_t *config, size_t *position, const char *method, const char *object,
			const char *name, const char *wanted);
const char *find_nqn(const json_t *config, const char *bdev);
const json_t *find_bdev(const json_t *config, const char *name);
bool is_export(const json_t *config, const json_t *bdev);
const json_t *find_by_filename(const json_t *config, const struct disk *disk);
