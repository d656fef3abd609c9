/* Each search reads the whole array. */
#include "saved.h"

#include <errno.h>
#include <string.h>

#include "nvme/address.h"
#include "util/text.h"

json_t *saved_fetch(struct client *client, struct error *error)
{
	static const char *const sections[] = { "keyring", "bdev", "nvmf" };
	json_t *config = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		json_t *section = client_query(client, "framework_get_config",
					       json_pack("{s:s}", "name", sections[i]), error);
		bool is_kept = section && json_array_extend(config, section) == 0;

		if (section && !is_kept)
			error_format_errno(error, -ENOMEM, "cannot keep the configuration");
		json_decref(section);
		if (!is_kept) {
			json_decref(config);
			return NULL;
		}
	}
	return config;
}

static bool matches(const json_t *params, const char *name, const char *wanted)
{
	const char *found = param_string(params, name);

	if (!found)
		found = param_string(json_object_get(params, "namespace"), name);
	return found && wanted && strcmp(found, wanted) == 0;
}

const json_t *saved_next(const json_t *config, size_t *position, const char *method, const char *name,
			 const char *wanted)
{
	while (*position < json_array_size(config)) {
		const json_t *entry = json_array_get(config, (*position)++);
		const json_t *params = json_object_get(entry, "params");

		if (strcmp(param_string(entry, "method"), method) == 0 &&
		    (!name || matches(params, name, wanted)))
			return params;
	}
	return NULL;
}

const json_t *saved_find_file(const json_t *config, const char *name, const char *wanted,
			      const char **deleter)
{
	const json_t *aio = saved_find(config, "bdev_aio_create", name, wanted);

	if (deleter)
		*deleter = aio ? "bdev_aio_delete" : "bdev_uring_delete";
	return aio ? aio : saved_find(config, "bdev_uring_create", name, wanted);
}

const json_t *saved_find_namespace(const json_t *config, const char *bdev)
{
	return saved_find(config, "nvmf_subsystem_add_ns", "bdev_name", bdev);
}

const json_t *saved_find_host(const json_t *config, const char *nqn, const char *hostnqn)
{
	saved_for_each(host, config, "nvmf_subsystem_add_host", "host", hostnqn) {
		if (matches(host, "nqn", nqn))
			return host;
	}
	return NULL;
}

const char *saved_bdev_name(const json_t *namespace)
{
	return param_string(json_object_get(namespace, "namespace"), "bdev_name");
}

int64_t saved_nsid(const json_t *namespace)
{
	return param_number(json_object_get(namespace, "namespace"), "nsid", 0);
}

bool saved_address(const json_t *listener, struct nvme_address *address)
{
	const json_t *saved = json_object_get(listener, "listen_address");
	const char *port = param_string(saved, "trsvcid");
	struct error unused;

	*address = (struct nvme_address){ 0 };
	if (!param_string(saved, "traddr") || !param_string(saved, "trtype"))
		return false;
	text_copy(address->traddr, sizeof(address->traddr), param_string(saved, "traddr"));
	text_copy(address->trsvcid, sizeof(address->trsvcid), port ? port : "");
	return nvme_trtype_parse(&address->trtype, param_string(saved, "trtype"), &unused) == 0 &&
	       nvme_address_normalize(address, &unused) == 0;
}
