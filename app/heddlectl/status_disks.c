/* The sections of `status` about what is served. */
#include "bdev_info.h"
#include "status.h"

static json_t *describe_namespace(const char *nqn, const json_t *namespace, const json_t *bdevs)
{
	const char *name = param_string(namespace, "bdev_name");
	const json_t *bdev = json_object_get(bdevs, name);
	const char *filename = bdev_info_string(bdev, "filename");

	return json_pack("{s:s, s:O, s:O, s:I, s:O*, s:s, s:s*}", "nqn", nqn, "nsid",
			 json_object_get(namespace, "nsid"), "uuid", json_object_get(namespace, "uuid"),
			 "size", (json_int_t)bdev_info_size(bdev), "block_size",
			 json_object_get(bdev, "block_size"), "bdev", name, "backend",
			 filename ? filename : param_string(bdev, "product_name"));
}

static int collect_namespaces(const struct status *status, json_t *rows, struct error *error)
{
	json_t *subsystem, *namespace;
	size_t i, j;

	json_array_foreach(status->subsystems, i, subsystem) {
		json_array_foreach(json_object_get(subsystem, "namespaces"), j, namespace)
			json_array_append_new(rows, describe_namespace(param_string(subsystem, "nqn"),
								       namespace, status->bdevs));
	}
	return 0;
}

const struct status_section status_namespaces = {
	.name = "namespaces",
	.columns = STATUS_COLUMNS({ "NAMESPACE OF", "nqn", NULL }, { "NSID", "nsid", NULL },
				  { "SIZE", "size", status_format_size }, { "BLOCK", "block_size", NULL },
				  { "BDEV", "bdev", NULL }, { "BACKEND", "backend", NULL }),
	.collect = collect_namespaces,
};
