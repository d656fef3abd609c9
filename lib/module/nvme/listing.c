/* The JSON of controllers and paths, in SPDK's shapes. */
#include "module/nvme/listing.h"

#include "control/methods/params.h"
#include "control/result.h"
#include "nvme/transport_id.h"
#include "util/text.h"

static void put_foreign_text(json_t *object, const char *name, const char *text)
{
	char escaped[4 * HEDDLE_NQN_SIZE];

	text_escape(escaped, sizeof(escaped), text);
	put_string(object, name, escaped);
}

void nvme_put_product(json_t *object, const struct heddle_controller_info *info)
{
	put_foreign_text(object, "model_number", info->model);
	put_foreign_text(object, "serial_number", info->serial);
	put_foreign_text(object, "firmware_revision", info->firmware);
}

static json_t *describe_trid(const struct heddle_path_info *path, struct nvme_transport_id *id)
{
	struct error ignored;

	nvme_transport_id_parse(id, path->transport, &ignored);

	json_t *trid = address_to_json(&id->address);

	if (id->address.trtype == NVME_TRTYPE_PCIE)
		json_object_del(trid, "trsvcid");
	else
		put_string(trid, "subnqn", id->subnqn);
	return trid;
}

json_t *nvme_describe_controller(const struct bdev_nvme *nvme)
{
	static const char *const states[] = { [HEDDLE_PATH_CONNECTING] = "resetting",
					      [HEDDLE_PATH_LIVE] = "enabled",
					      [HEDDLE_PATH_WAITING] = "reconnect_is_delayed",
					      [HEDDLE_PATH_LOST] = "failed" };
	struct heddle_controller_info info = { .size = sizeof(info) };
	struct heddle_path_info path = { .size = sizeof(path) };
	struct nvme_transport_id id;
	json_t *paths = json_array();

	heddle_controller_get_info(nvme->handle, &info);
	for (unsigned int index = 0; heddle_path_get_info(nvme->handle, index, NULL, &path) == 0; index++) {
		json_t *entry = json_pack("{s:s, s:o, s:i}", "state", states[path.state], "trid",
					  describe_trid(&path, &id), "cntlid", (int)path.controller_id);

		json_object_set_new(entry, "host",
				    json_pack("{s:s, s:s, s:s}", "nqn", info.host_nqn, "addr", id.hostaddr,
					      "svcid", id.hostsvcid));
		if (info.numa_node >= 0)
			put_number(entry, "numa_id", (uint64_t)info.numa_node);
		json_array_append_new(paths, entry);
	}
	return json_pack("{s:s, s:o}", "name", nvme->name, "ctrlrs", paths);
}

static const char *ana_state_name(uint32_t state)
{
	switch (state) {
	case HEDDLE_ANA_OPTIMIZED:
		return "optimized";
	case HEDDLE_ANA_NON_OPTIMIZED:
		return "non_optimized";
	case HEDDLE_ANA_PERSISTENT_LOSS:
		return "persistent_loss";
	case HEDDLE_ANA_CHANGE:
		return "change";
	default:
		return "inaccessible";
	}
}

static json_t *describe_bdev_path(const struct heddle_controller_info *info,
				  const struct heddle_path_info *path, uint32_t nsid)
{
	struct nvme_transport_id id;
	json_t *entry = json_pack("{s:o}", "trid", describe_trid(path, &id));
	json_t *controller = json_pack("{s:i, s:o}", "cntlid", (int)path->controller_id, "vendor_id",
				       json_sprintf("0x%04x", info->vendor_id));

	if (id.address.trtype == NVME_TRTYPE_PCIE)
		put_string(entry, "pci_address", id.address.traddr);
	nvme_put_product(controller, info);
	put_foreign_text(controller, "subnqn", info->subsystem_nqn);
	json_object_set_new(entry, "ctrlr_data", controller);
	json_object_set_new(entry, "vs",
			    json_pack("{s:o}", "nvme_version",
				      json_sprintf("%u.%u", info->version >> 16, info->version >> 8 & 0xff)));
	json_object_set_new(entry, "ns_data",
			    json_pack("{s:I, s:s}", "id", (json_int_t)nsid, "ana_state",
				      ana_state_name(path->ana_state)));
	return entry;
}

json_t *nvme_describe_bdev(const struct bdev *bdev)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	struct heddle_namespace_info ns_info = { .size = sizeof(ns_info) };
	struct heddle_path_info path = { .size = sizeof(path) };
	const struct heddle_namespace *ns;
	const struct bdev_nvme *nvme = bdev_nvme_of(bdev, &ns);
	json_t *paths = json_array();
	bool uses_all = nvme->policy != HEDDLE_POLICY_ACTIVE_PASSIVE;
	const char *selector = nvme->policy == HEDDLE_POLICY_QUEUE_DEPTH ? "queue_depth" : "round_robin";

	heddle_controller_get_info(nvme->handle, &info);
	heddle_namespace_get_info(ns, &ns_info);
	for (unsigned int index = 0; heddle_path_get_info(nvme->handle, index, ns, &path) == 0; index++)
		json_array_append_new(paths, describe_bdev_path(&info, &path, ns_info.id));
	return json_pack("{s:o, s:s, s:s*}", "nvme", paths, "mp_policy",
			 uses_all ? "active_active" : "active_passive", "selector",
			 uses_all ? selector : NULL);
}

/* As the library chooses. Lower is better, and 0 takes no I/O. */
static unsigned int rank_of(const struct heddle_path_info *path)
{
	return path->state == HEDDLE_PATH_LIVE && path->ana_state <= HEDDLE_ANA_NON_OPTIMIZED
		       ? path->ana_state
		       : 0;
}

void nvme_add_io_paths(json_t *paths, const struct bdev *bdev)
{
	struct heddle_path_info path = { .size = sizeof(path) };
	const struct heddle_namespace *ns;
	const struct bdev_nvme *nvme = bdev_nvme_of(bdev, &ns);
	unsigned int best = HEDDLE_ANA_NON_OPTIMIZED;
	bool has_current = false;

	for (unsigned int index = 0; heddle_path_get_info(nvme->handle, index, ns, &path) == 0; index++)
		best = rank_of(&path) ? MIN(best, rank_of(&path)) : best;
	for (unsigned int index = 0; heddle_path_get_info(nvme->handle, index, ns, &path) == 0; index++) {
		bool is_current = rank_of(&path) == best &&
				  (!has_current || nvme->policy != HEDDLE_POLICY_ACTIVE_PASSIVE);
		struct nvme_transport_id id;

		if (path.ana_state == HEDDLE_ANA_ABSENT)
			continue;

		json_t *transport = describe_trid(&path, &id);

		has_current |= is_current;
		json_object_del(transport, "subnqn");
		json_array_append_new(
			paths, json_pack("{s:s, s:i, s:b, s:b, s:b, s:o}", "bdev_name", bdev->name, "cntlid",
					 (int)path.controller_id, "current", is_current, "connected",
					 path.state == HEDDLE_PATH_LIVE, "accessible",
					 path.ana_state <= HEDDLE_ANA_NON_OPTIMIZED, "transport", transport));
	}
}
