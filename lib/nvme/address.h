/* Transport addresses. */
#pragma once

#include "nvme/fabrics.h"
#include "nvme/nqn.h"

#define NVME_TRADDR_SIZE 257
#define NVME_TRSVCID_SIZE 33
#define NVME_ADDRESS_TEXT_SIZE 304

struct nvme_address {
	enum nvme_trtype trtype;
	enum nvme_adrfam adrfam;
	char traddr[NVME_TRADDR_SIZE];
	char trsvcid[NVME_TRSVCID_SIZE];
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

/* The same for a port alone. `key` names it in the message. */
int nvme_port_normalize(char port[NVME_TRSVCID_SIZE], const char *key, struct error *error);

/* Whether adrfam is missing, or follows from a numeric traddr. */
bool nvme_address_implies_family(const struct nvme_address *address);

/* For normalized addresses. */
bool nvme_address_equal(const struct nvme_address *a, const struct nvme_address *b);

/* Whether it is a numeric address in 127.0.0.0/8, also mapped to IPv6, or ::1. */
bool nvme_traddr_is_loopback(const char *traddr);

/* For messages: "TCP 127.0.0.1:4420", "RDMA [::1]:4420", "PCIe 0000:04:00.0". Returns `text`. */
const char *nvme_address_format(const struct nvme_address *address, char text[NVME_ADDRESS_TEXT_SIZE]);

/* Sets the message "KEY 'VALUE' CAUSE", with the value escaped. Returns -EINVAL. */
int nvme_refuse_value(struct error *error, const char *key, const char *value, const char *cause);
