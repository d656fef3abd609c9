/* Extents that files share count for each of them, so clones may take more than is shown. */
#include "space.h"

#include "schema/schema.h"

json_t *space_by_file_system(const json_t *space)
{
	json_t *by_name = json_object();
	json_t *all = json_array();
	json_t *file;
	size_t i;

	json_array_foreach(space, i, file) {
		const char *name = param_string(file, "file_system");
		int64_t holes =
			param_number(file, "size_bytes", 0) - param_number(file, "allocated_bytes", 0);

		if (!name)
			continue;
		if (!json_object_get(by_name, name)) {
			json_object_set_new(by_name, name,
					    json_pack("{s:s, s:O, s:O, s:i, s:[]}", "file_system", name,
						      "size", json_object_get(file, "file_system_bytes"),
						      "free", json_object_get(file, "file_system_free_bytes"),
						      "unallocated", 0, "bdevs"));
			json_array_append(all, json_object_get(by_name, name));
		}

		json_t *row = json_object_get(by_name, name);

		json_integer_set(json_object_get(row, "unallocated"),
				 param_number(row, "unallocated", 0) + MAX(holes, 0));
		json_array_append(json_object_get(row, "bdevs"), json_object_get(file, "bdev"));
	}
	json_decref(by_name);
	return all;
}
