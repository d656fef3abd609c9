/* What is needed to connect one controller, whether a configuration file or a file name says it. */
#pragma once

#include <heddle/heddle.h>

#include "nvme/transport_id.h"
#include "schema/schema.h"

#define ATTACHMENT_NAME_SIZE 256
#define ATTACHMENT_MAX_PATHS 16
#define ATTACHMENT_KEY_PATH_SIZE 512

enum key_use {
	KEY_DHCHAP,
	KEY_DHCHAP_CTRLR,
	KEY_PSK,
	KEY_USES,
};

/* Keys are read from their files for the moment of connecting only. Empty text is the default. */
struct security {
	char key_files[KEY_USES][ATTACHMENT_KEY_PATH_SIZE];
	char dhchap_digests[SCHEMA_LIST_SIZE];
	char dhchap_dhgroups[SCHEMA_LIST_SIZE];
};

struct attachment_path {
	struct nvme_transport_id id;	       /* Its nsid is 0. */
	struct heddle_connect_options options; /* Its flags and timeouts; no pointers. */
	struct security security;
	char congestion_control[32]; /* Longer than any name, so that one that is cut stays wrong. */
};

/* Jobs with equal attachments share a controller. */
struct attachment {
	char name[ATTACHMENT_NAME_SIZE]; /* Empty if a file name gave the address. */
	enum heddle_policy policy;
	size_t path_count;
	struct attachment_path paths[ATTACHMENT_MAX_PATHS];
};

bool attachment_equal(const struct attachment *a, const struct attachment *b);
bool attachment_uses_pcie(const struct attachment *attachment);

/* Connects every path. Blocks. */
int attachment_connect(const struct attachment *attachment, struct heddle_context *context,
		       struct heddle_controller **controller, struct error *error);

/* The names of fio's options, and of the parameters of bdev_nvme_attach_controller. */
extern const char *const key_use_names[KEY_USES];

/* NULL leaves it as it is. */
int security_set_key_file(struct security *security, enum key_use use, const char *path, struct error *error);
