/* The transport strings in which users name a path, a subsystem or a namespace. */
#pragma once

#include "nvme/address.h"

#define NVME_TRANSPORT_TEXT_SIZE 1024
#define NVME_URI_SIZE 3200 /* Every byte of two NQNs and two addresses may be encoded. */

/* What a transport string says. What it leaves out is empty or zero. */
struct nvme_transport_id {
	struct nvme_address address;
	char subnqn[NVME_NQN_SIZE];
	char hostnqn[NVME_NQN_SIZE];
	char hostaddr[NVME_TRADDR_SIZE];
	char hostsvcid[NVME_TRSVCID_SIZE];
	uint32_t nsid;
	uint32_t priority; /* Of its sockets. */
};

/*
 * Reads a URI such as nvme+tcp://HOST:PORT/NQN/NSID, or "key:value" or "key=value" pairs, separated by white
 * space. trtype and traddr are required, and the address comes out normalized. Returns 0 or -EINVAL.
 */
int nvme_transport_id_parse(struct nvme_transport_id *id, const char *text, struct error *error);

/* Whether it begins as a URI does. */
bool nvme_is_uri(const char *text);

/* Writes all of it as a URI, and returns `text`. */
const char *nvme_transport_id_format_uri(char text[NVME_URI_SIZE], const struct nvme_transport_id *id);

/* Writes the path that it names, so without hostnqn, ns and priority. */
void nvme_transport_id_format(char text[NVME_TRANSPORT_TEXT_SIZE], const struct nvme_transport_id *id);

/* A PCIe path is named by its address alone. */
bool nvme_transport_id_same_path(const struct nvme_transport_id *a, const struct nvme_transport_id *b);

/* Whether it leaves the subsystem open. */
bool nvme_transport_id_needs_discovery(const struct nvme_transport_id *id);
