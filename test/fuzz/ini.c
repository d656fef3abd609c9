/* The INI form, up to the validated calls. A refusal names its line, and blames the text, not the memory. */
#include "fuzz.h"

#include <errno.h>

#include "calls.h"
#include "schema/ini.h"
#include "util/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char place[] = "bdev.conf, line ";
	char *text = take_text(&(struct input){ data, size });
	json_t *entries = json_array();
	struct error error;

	log_set_level(LOG_LEVEL_ERROR);
	ini_recognize(text);
	if (succeeded(ini_add_entries(entries, "bdev.conf", text, &error), &error))
		check_entries(entries);
	else
		require(error.code != -ENOMEM && strncmp(error.message, place, strlen(place)) == 0);
	json_decref(entries);
	free(text);
	return 0;
}
