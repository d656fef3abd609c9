/* Reading the parameters that several methods take. */
#include "control/methods/params.h"

#include <limits.h>
#include <unistd.h>

#include "bdev/bdev.h"
#include "util/text.h"

int param_uuid(const json_t *params, const char *name, struct uuid *uuid, struct error *error)
{
	const char *text = param_string(params, name);

	if (!text || uuid_from_text(uuid, text))
		return 0;
	return error_set(error, -EINVAL, "'%s' is '%.64s', but must be a UUID such as uuidgen prints", name,
			 text);
}

int param_make_absolute(json_t *params, const char *name, struct error *error)
{
	const char *path = param_string(params, name);

	if (!path || path[0] == '/')
		return 0;

	char directory[PATH_MAX];
	bool is_set = getcwd(directory, sizeof(directory)) && text_is_printable(directory) &&
		      json_object_set_new(params, name, json_sprintf("%s/%s", directory, path)) == 0;

	return is_set ? 0 : error_set(error, -EINVAL, "cannot make '%s' absolute; give its whole path", name);
}

const char *param_resolve_bdev(json_t *params, const char *name)
{
	const struct bdev *bdev = bdev_find(param_string(params, name));

	if (bdev)
		json_object_set_new(params, name, json_string(bdev->name));
	return param_string(params, name);
}

int address_from_json(const json_t *object, const char *trsvcid, struct nvme_address *address,
		      struct error *error)
{
	const char *adrfam = param_string(object, "adrfam");

	*address = (struct nvme_address){ 0 };
	text_copy(address->traddr, sizeof(address->traddr), param_string(object, "traddr"));
	text_copy(address->trsvcid, sizeof(address->trsvcid), trsvcid ? trsvcid : "");
	if (nvme_trtype_parse(&address->trtype, param_string(object, "trtype"), error) < 0 ||
	    (adrfam && nvme_adrfam_parse(&address->adrfam, adrfam, error) < 0))
		return error->code;
	return nvme_address_normalize(address, error);
}

int param_address(const json_t *params, const char *name, struct nvme_address *address, struct error *error)
{
	const json_t *object = json_object_get(params, name);

	return address_from_json(object, param_string(object, "trsvcid"), address, error);
}

json_t *address_to_json(const struct nvme_address *address)
{
	return json_pack("{s:s, s:s*, s:s, s:s}", "trtype", nvme_trtype_name(address->trtype), "adrfam",
			 address->adrfam ? nvme_adrfam_name(address->adrfam) : NULL, "traddr",
			 address->traddr, "trsvcid", address->trsvcid);
}

json_t *address_as_given(const struct nvme_address *address, const json_t *given)
{
	json_t *object = address_to_json(address);

	if (given)
		json_object_set(object, "traddr", json_object_get(given, "traddr"));
	return object;
}
