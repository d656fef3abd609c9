/* Saving which SSD or which remote namespaces a controller has, and accepting others in their place. */
#include "module/nvme/accept.h"

#include <string.h>

#include "control/phase.h"
#include "control/result.h"
#include "control/transaction.h"
#include "module/nvme/path.h"
#include "module/nvme/remote.h"
#include "util/log.h"
#include "util/text.h"

/* A PCI address may lead to another SSD after a boot. */
int nvme_check_serial(struct call *call, const struct bdev_nvme *nvme)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	const char *saved = call_string(call, "serial_number");
	char found[4 * sizeof(info.serial)];

	if (!nvme_is_ssd(call->params))
		return 0;
	heddle_controller_get_info(nvme->handle, &info);
	text_escape(found, sizeof(found), info.serial);
	if (!saved)
		put_string(call->saved, "serial_number", found);
	if (!saved || strcmp(saved, found) == 0)
		return 0;
	error_format(&call->error, -EMEDIUMTYPE,
		     "%s is another SSD: its serial number was '%s' and is now '%s'",
		     call_string(call, "traddr"), saved, found);
	if (!call->is_restoring)
		return error_set(&call->error, -EMEDIUMTYPE, "%s. To serve it, leave out 'serial_number'",
				 call->error.message);
	return error_set(&call->error, -EMEDIUMTYPE,
			 "%s. To serve it, run: heddlectl heddle_accept_ssd '%s' '%s'", call->error.message,
			 nvme->name, found);
}

/* The key is that of an active path, if there is any. */
int nvme_check_accept_ssd(struct call *call)
{
	const char *name = call_string(call, "name");

	if (!nvme_is_ssd(call->saved) || object_find(call->key)->state == OBJECT_ACTIVE)
		return error_set(&call->error, -EINVAL, "controller '%s' is not a pending PCIe SSD", name);
	nvme_change_paths(call, name, "serial_number", json_object_get(call->params, "serial_number"));
	return 0;
}

static int find_namespace(struct call *call, struct bdev_nvme **nvme, uint32_t *nsid)
{
	const char *name = call_string(call, "name");

	*nvme = nvme_controller_of_name(name, nsid);
	if (*nvme)
		return 0;
	return error_set(&call->error, -ENODEV,
			 "'%s' does not name a bdev of an attached controller; give a name such as Nvme0n1",
			 name);
}

int nvme_check_accept_namespace(struct call *call)
{
	struct bdev_nvme *nvme;
	uint32_t nsid;

	if (find_namespace(call, &nvme, &nsid) < 0)
		return call->error.code;

	json_t *namespaces = nvme_remote_accept(nvme, nsid, call_boolean(call, "new_uuid"), &call->error);

	if (!namespaces)
		return call->error.code;
	nvme_change_paths(call, nvme->name, "namespaces", namespaces);
	json_decref(namespaces);
	return 0;
}

int nvme_accept_namespace(struct call *call)
{
	struct bdev_nvme *nvme;
	uint32_t nsid;

	if (find_namespace(call, &nvme, &nsid) < 0 ||
	    nvme_remote_load(nvme->namespaces, json_object_get(call->saved, "namespaces"), &call->error) < 0)
		return call->error.code;
	bdev_nvme_update_bdevs(nvme);
	return 0;
}

/* Saving the namespaces that appear after the attach */

static int check_namespaces(struct call *call)
{
	struct bdev_nvme *nvme = bdev_nvme_find(call_string(call, "name"));
	bool is_saved = true;

	if (!nvme)
		return CALL_NO_CHANGE;

	json_t *namespaces = nvme_remote_list(nvme->namespaces);

	for (const struct object *path = NULL; (path = nvme_next_path(nvme->name, path));)
		is_saved &= json_equal(namespaces, json_object_get(object_params(path), "namespaces"));
	if (!is_saved)
		nvme_change_paths(call, nvme->name, "namespaces", namespaces);
	json_decref(namespaces);
	return is_saved ? CALL_NO_CHANGE : 0;
}

static void namespaces_saved(struct call *call, int result)
{
	/* A detach may have overtaken the call. */
	if (result < 0 && result != -ENODEV)
		log_warning("cannot save the identity of a controller's namespaces: %s", call->error.message);
}

/* The call has the controller's lock before any that could use a new bdev. */
bool nvme_save_namespaces(const struct bdev_nvme *nvme)
{
	static const struct handler handler = { "bdev_nvme_attach_controller", EFFECT_CHANGE, &nvme_path_kind,
						.check = check_namespaces };
	const struct registration registration = { schema_find(handler.method), &handler };

	if (phase_state() == DAEMON_STOPPING || phase_is_upgrading())
		return false;

	json_t *params = json_pack("{s:s}", "name", nvme->name);
	struct call *call = params ? call_new(&registration, namespaces_saved, NULL) : NULL;

	if (!call) {
		log_warning("controller '%s': no memory to save the identity of its namespaces", nvme->name);
		json_decref(params);
		return false;
	}
	call->params = params;
	transaction_start(call);
	return true;
}
