/* Parameters that several methods take. */
#pragma once

#include "control/method.h"
#include "nvme/address.h"
#include "util/uuid.h"

/* An absent parameter leaves *uuid as it is. */
int param_uuid(const json_t *params, const char *name, struct uuid *uuid, struct error *error);

/* Makes a relative path absolute, so that it means the same at the next start. */
int param_make_absolute(json_t *params, const char *name, struct error *error);

/* If it names a bdev by its UUID, puts the bdev's name there. Returns the string. */
const char *param_resolve_bdev(json_t *params, const char *name);

/* Reads an address object, normalized. */
int param_address(const json_t *params, const char *name, struct nvme_address *address, struct error *error);
int address_from_json(const json_t *object, const char *trsvcid, struct nvme_address *address,
		      struct error *error);
json_t *address_to_json(const struct nvme_address *address);

/* The same, with traddr spelled as in the saved address `given`: clients compare it with what they sent. */
json_t *address_as_given(const struct nvme_address *address, const json_t *given);
