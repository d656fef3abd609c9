/* Saved configurations have the mark, so it never changes. */
#include "schema/export.h"

#include <string.h>

#include "schema/schema.h"

bool schema_is_export(const json_t *subsystem)
{
	const struct method *method = schema_find("nvmf_create_subsystem");

	return strcmp(method_string(method, subsystem, "model_number"), EXPORT_MODEL_NUMBER) == 0 &&
	       strspn(method_string(method, subsystem, "serial_number"), "0123456789ABCDEF") ==
		       EXPORT_SERIAL_LENGTH;
}
