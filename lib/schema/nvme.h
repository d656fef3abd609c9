/* What the checked parameters of the bdev_nvme methods mean to libheddle. */
#pragma once

#include <heddle/heddle.h>

#include "schema/schema.h"

#define SCHEMA_NVME_TRANSPORT_SIZE 2048

/* The addresses of an attach or a detach as a transport string, not yet checked. NQNs may have spaces, and
 * are left out. */
int schema_nvme_transport(const json_t *params, char text[SCHEMA_NVME_TRANSPORT_SIZE], struct error *error);

/*
 * Sets the timeouts, and adds whatever else bdev_nvme_set_options and an attach give; either may be NULL. The
 * host NQN points into `attach`.
 */
void schema_nvme_options(const json_t *defaults, const json_t *attach,
			 struct heddle_connect_options *options);

/* From sock_impl_set_options, which may be NULL. `name` is the parameter of one side. */
bool schema_zerocopy(const struct method *method, const json_t *sockets, const char *name);
uint32_t schema_zerocopy_threshold(const json_t *sockets);
void schema_nvme_sockets(const json_t *sockets, struct heddle_connect_options *options);

/* From "policy" and "selector". Without a policy, *policy stays as it is. */
void schema_nvme_policy(const json_t *params, enum heddle_policy *policy);

/* A bdev is named after its controller and its namespace: Nvme0n1. Returns the length of the former, or 0. */
size_t schema_nvme_split_bdev_name(const char *name, uint32_t *nsid);
