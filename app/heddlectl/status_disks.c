/* The sections of `status` about what is served, its limits and its space. */
#include <string.h>

#include "bdev_info.h"
#include "space.h"
#include "status.h"

/* A chain of layers is shown down to its storage. */
static void describe_backend(const json_t *bdevs, const json_t *bdev, char text[STATUS_CELL_SIZE])
{
	const char *base = bdev_info_string(bdev, "base_bdev_name");
	const char *filename = bdev_info_string(bdev, "filename");
	const char *product = param_string(bdev, "product_name");

	base = base ? base : bdev_info_string(bdev, "base_bdev");
	status_append(text, "%s", filename ? filename : product ? product : "");
	if (!base || !json_object_get(bdevs, base))
		return;
	status_append(text, " on %s, ", base);
	describe_backend(bdevs, json_object_get(bdevs, base), text);
}

static json_t *describe_namespace(const char *nqn, const json_t *namespace, const json_t *bdevs)
{
	const char *name = param_string(namespace, "bdev_name");
	const json_t *bdev = json_object_get(bdevs, name);
	char backend[STATUS_CELL_SIZE] = "";

	describe_backend(bdevs, bdev, backend);
	return json_pack("{s:s, s:O, s:O, s:I, s:O*, s:s, s:s*, s:s*}", "nqn", nqn, "nsid",
			 json_object_get(namespace, "nsid"), "uuid", json_object_get(namespace, "uuid"),
			 "size", (json_int_t)bdev_info_size(bdev), "block_size",
			 json_object_get(bdev, "block_size"), "bdev", name, "alias", bdev_info_alias(bdev),
			 "backend", backend);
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

static const char *format_bdev(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	return param_string(row, param_string(row, "alias") ? "alias" : member);
}

const struct status_section status_namespaces = {
	.name = "namespaces",
	.columns = STATUS_COLUMNS({ "NAMESPACE OF", "nqn", NULL }, { "NSID", "nsid", NULL },
				  { "SIZE", "size", status_format_size }, { "BLOCK", "block_size", NULL },
				  { "BDEV", "bdev", format_bdev }, { "BACKEND", "backend", NULL }),
	.collect = collect_namespaces,
};

/* Limits */

static void add_limits(json_t *rows, const json_t *limits, const char *kind, const char *name)
{
	json_t *limit;
	size_t i;

	json_array_foreach(limits, i, limit) {
		json_t *row = json_pack("{s:s, s:s}", "kind", kind, kind, param_string(limit, name));
		bool is_set = strcmp(kind, "group") == 0 || param_string(limit, "group");
		const char *member;
		json_t *value;

		json_object_foreach(limit, member, value) {
			is_set |= json_integer_value(value) > 0;
			if (strcmp(member, name) != 0)
				json_object_set(row, member, value);
		}
		if (is_set)
			json_array_append(rows, row);
		json_decref(row);
	}
}

/* A group's row lists its bdevs, so that the filter keeps it with them. */
static void add_members(json_t *rows, const json_t *members)
{
	json_t *by_group = json_object();
	json_t *item;
	size_t i;

	json_array_foreach(rows, i, item) {
		json_object_set_new(item, "bdevs", json_array());
		json_object_set(by_group, param_string(item, "group"), json_object_get(item, "bdevs"));
	}
	json_array_foreach(members, i, item) {
		if (param_string(item, "group"))
			json_array_append(json_object_get(by_group, param_string(item, "group")),
					  json_object_get(item, "name"));
	}
	json_decref(by_group);
}

static int collect_limits(const struct status *status, json_t *rows, struct error *error)
{
	struct error unused;
	json_t *limits = client_query(status->client, "heddle_qos_get_limits", json_object(), &unused);
	json_t *row;
	size_t i;

	add_limits(rows, json_object_get(limits, "groups"), "group", "name");
	add_members(rows, json_object_get(limits, "bdevs"));
	add_limits(rows, json_object_get(limits, "bdevs"), "bdev", "name");
	add_limits(rows, json_object_get(limits, "hosts"), "host", "host");
	json_array_foreach(rows, i, row) {
		const char *name = param_string(row, "bdev");
		const char *alias = name ? bdev_info_alias(json_object_get(status->bdevs, name)) : NULL;

		if (alias)
			json_object_set_new(row, "alias", json_string(alias));
	}
	json_decref(limits);
	return 0;
}

static const char *format_limited(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const char *kind = param_string(row, member);

	status_append(text, "%s %s", kind, format_bdev(row, kind, text));
	if (strcmp(kind, "bdev") == 0 && param_string(row, "group"))
		status_append(text, " in group %s", param_string(row, "group"));
	return text;
}

static const char *format_rate(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	status_append(text, "%lld", (long long)param_number(row, member, 0));
	return param_number(row, member, 0) ? text : NULL;
}

const struct status_section status_limits = {
	.name = "limits",
	.columns = STATUS_COLUMNS(
		{ "LIMITED", "kind", format_limited }, { "IOPS", "rw_ios_per_sec", format_rate },
		{ "MiB/s", "rw_mbytes_per_sec", format_rate },
		{ "READ MiB/s", "r_mbytes_per_sec", format_rate },
		{ "WRITE MiB/s", "w_mbytes_per_sec", format_rate }, { "BURST ms", "burst_ms", format_rate }),
	.collect = collect_limits,
};

/* Space */

static int collect_images(const struct status *status, json_t *rows, struct error *error)
{
	json_t *file;
	size_t i;

	json_array_foreach(status->space, i, file) {
		if (json_object_get(file, "allocated_bytes"))
			json_array_append_new(
				rows, json_pack("{s:O, s:O, s:O, s:O}", "bdev", json_object_get(file, "bdev"),
						"filename", json_object_get(file, "filename"), "size",
						json_object_get(file, "size_bytes"), "allocated",
						json_object_get(file, "allocated_bytes")));
	}
	return 0;
}

const struct status_section status_images = {
	.name = "images",
	.columns = STATUS_COLUMNS({ "IMAGE", "filename", NULL }, { "SIZE", "size", status_format_size },
				  { "ALLOCATED", "allocated", status_format_size }),
	.collect = collect_images,
};

static int collect_file_systems(const struct status *status, json_t *rows, struct error *error)
{
	json_t *all = space_by_file_system(status->space);

	json_array_extend(rows, all);
	json_decref(all);
	return 0;
}

const struct status_section status_file_systems = {
	.name = "file_systems",
	.columns =
		STATUS_COLUMNS({ "FILE SYSTEM", "file_system", NULL }, { "SIZE", "size", status_format_size },
			       { "FREE", "free", status_format_size },
			       { "IMAGES MAY STILL TAKE", "unallocated", status_format_size }),
	.collect = collect_file_systems,
};
