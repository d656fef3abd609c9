/* What a job's file names mean: bdevs of an SPDK configuration file, or transport strings. */
#pragma once

#include "attachment.h"

struct thread_data;

struct catalog {
	/* The job's options, and then what the file says for all controllers. */
	struct attachment_path defaults; /* The host NQN, the flags and the keys. */
	json_t *timeouts;		 /* As the parameters of bdev_nvme_set_options. */
	enum heddle_policy policy;
	const char *path; /* Of the configuration file, or NULL. */
	struct attachment *attachments;
	size_t count;
	json_t *key_files;  /* By the names of their keys. */
	json_t *sockets;    /* The parameters of sock_impl_set_options, by implementation. */
	json_t *claimed;    /* The strings in the skipped entries that create something, as keys. */
	bool prefers_uring; /* Otherwise those of posix apply. */
	bool requires_tls;
};

/* Reads the file at catalog->path, JSON or INI. Free the catalog after a failure too. */
int catalog_read(const struct thread_data *td, struct catalog *catalog, struct error *error);
void catalog_free(struct catalog *catalog);

/* Whether an entry that was skipped puts something on this bdev. */
bool catalog_is_claimed(const struct catalog *catalog, const char *bdev_name);

/* *nsid becomes 0 if the name leaves it open. */
int catalog_resolve(const struct catalog *catalog, const char *file_name, struct attachment *attachment,
		    uint32_t *nsid, struct error *error);
