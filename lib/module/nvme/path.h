/* The saved paths of a controller, and the parameters that name one. */
#pragma once

#include <string.h>

#include "control/call.h"
#include "control/object.h"
#include "module/nvme/nvme.h"
#include "nvme/transport_id.h"

extern const struct object_kind nvme_path_kind;
extern const struct bdev_provider nvme_provider;

/* The `context` of a handler whose "name" is that of a bdev, and not of the controller. */
extern const char nvme_names_a_bdev;

static inline bool nvme_is_ssd(const json_t *params)
{
	return strcmp(param_string(params, "trtype"), "PCIe") == 0;
}

int nvme_read_path(const json_t *params, struct nvme_transport_id *id, struct error *error);
int nvme_read_transport(const json_t *params, char text[HEDDLE_TRANSPORT_SIZE], struct error *error);

/* The saved paths of a controller, in the order of creation. `previous` is NULL for the first. */
const struct object *nvme_next_path(const char *name, const struct object *previous);

/* For the `check` of a change: sets a parameter in every saved path, since any may be the first restored. */
void nvme_change_paths(struct call *call, const char *name, const char *parameter, json_t *value);

/* The controller that the call's "name" names. Fails with `code`. */
int nvme_lookup_controller(struct call *call, int code, struct bdev_nvme **nvme);

/* The attached controller that would give a bdev this name, or NULL. */
struct bdev_nvme *nvme_controller_of_name(const char *bdev_name, uint32_t *nsid);
