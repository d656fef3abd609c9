/* Looking things up in the target's saved calls, which include its pending objects. */
#pragma once

#include "client.h"
#include "schema/schema.h"

/* A new array with the {method, params} of the keys, the bdevs and the target; or NULL. */
json_t *saved_fetch(struct client *client, struct error *error);

/*
 * The parameters of the next call of `method` in which the string `name` is `wanted`, or NULL. `name` may be
 * a namespace's. With NULL as `name`, every call of the method matches. *position begins at 0.
 */
const json_t *saved_next(const json_t *config, size_t *position, const char *method, const char *name,
			 const char *wanted);

static inline const json_t *saved_find(const json_t *config, const char *method, const char *name,
				       const char *wanted)
{
	return saved_next(config, &(size_t){ 0 }, method, name, wanted);
}

#define saved_for_each(params, config, method, name, wanted)    \
	for (size_t position_ = 0, once_ = 1; once_; once_ = 0) \
		for (const json_t *params; (params = saved_next(config, &position_, method, name, wanted));)

/* The same for an aio or uring bdev. *deleter, if asked for, is the method that deletes it. */
const json_t *saved_find_file(const json_t *config, const char *name, const char *wanted,
			      const char **deleter);

/* The parameters of the nvmf_subsystem_add_ns that has this bdev, or NULL. */
const json_t *saved_find_namespace(const json_t *config, const char *bdev);

/* The same of nvmf_subsystem_add_host. */
const json_t *saved_find_host(const json_t *config, const char *nqn, const char *hostnqn);

/* A member of an nvmf_subsystem_add_ns's "namespace". */
const char *saved_bdev_name(const json_t *namespace);
int64_t saved_nsid(const json_t *namespace);

/* The address of an nvmf_subsystem_add_listener, normalized. Returns false if it is none. */
struct nvme_address;
bool saved_address(const json_t *listener, struct nvme_address *address);
