/* Transport addresses, and the transport strings in which users write them. */
#pragma once

#include "nvme/fabrics.h"
#include "nvme/nqn.h"

#define NVME_TRADDR_SIZE 257
#define NVME_TRSVCID_SIZE 33
#define NVME_ADDRESS_TEXT_SIZE 304
#define NVME_TRANSPORT_TEXT_SIZE 1024
#define NVME_URI_SIZE 3200 /* Every byte of two NQNs and two addresses may be encoded. */

struct nvme_address {
	enum nvme_trtype trtype;
	enum nvme_adrfam adrfam;
	char traddr[NVME_TRADDR_SIZE];
	char trsvcid[NVME_TRSVCID_SIZE];
};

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

/* "TCP", "RDMA", "PCIe"; "IPv4", "IPv6", "IB". Never NULL. */
const char *nvme_trtype_name(enum nvme_trtype trtype);
const char *nvme_adrfam_name(enum nvme_adrfam adrfam);

/* The reverse, in any case. Each returns 0 or -EINVAL. */
int nvme_trtype_parse(enum nvme_trtype *trtype, const char *name, struct error *error);
int nvme_adrfam_parse(enum nvme_adrfam *adrfam, const char *name, struct error *error);

/*
 * Checks an address without any lookup, and puts it in canonical form: a numeric IP address as inet_ntop()
 * writes it, a PCI address as "0000:04:00.0", the port in decimal (4420 if empty). A missing adrfam is
 * taken from a numeric address; with a host name it stays NVME_ADRFAM_NONE. Returns 0 or -EINVAL.
 */
int nvme_address_normalize(struct nvme_address *address, struct error *error);

/* For normalized addresses. */
bool nvme_address_equal(const struct nvme_address *a, const struct nvme_address *b);

/* Whether it is a numeric address in 127.0.0.0/8, also mapped to IPv6, or ::1. */
bool nvme_traddr_is_loopback(const char *traddr);

/* For messages: "TCP 127.0.0.1:4420", "RDMA [::1]:4420", "PCIe 0000:04:00.0". Returns `text`. */
const char *nvme_address_format(const struct nvme_address *address, char text[NVME_ADDRESS_TEXT_SIZE]);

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
