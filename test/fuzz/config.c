/* A configuration file, up to the validated calls. Plain JSON reads as jansson alone would read it. */
#include "fuzz.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"
#include "schema/config.h"
#include "util/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("config", MFD_CLOEXEC);
	struct error error;
	json_t *entries;
	char path[32];

	log_set_level(LOG_LEVEL_ERROR);
	require(fd >= 0 && write(fd, data, size) == (ssize_t)size);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (succeeded(config_read(path, &entries, &error), &error))
		check_entries(entries);
	else
		require(!entries && error.code != -ENOMEM && strstr(error.message, path));
	json_decref(entries);

	json_t *plain = json_loadb((const char *)data, size, JSON_REJECT_DUPLICATES, NULL);
	json_t *value = NULL;

	if (plain && !memchr(data, '\0', size))
		require(config_read_json(path, &value, &error) == 0 && json_equal(plain, value));
	json_decref(plain);
	json_decref(value);
	close(fd);
	return 0;
}
