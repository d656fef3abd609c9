/*
 * The state file. Reading never changes it, and one that opens takes a further change and loses nothing.
 * A line that starts with "!" gets the right checksum in that sign's place.
 */
#include "fuzz.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/journal.h"
#include "schema/json_memory.h"
#include "util/crc32c.h"
#include "util/log.h"

/* In memory, where a sync costs nothing. */
static char directory[] = "/dev/shm/heddle-fuzz-XXXXXX";
static char path[sizeof(directory) + sizeof(JOURNAL_FILE)];

static void remove_directory(void)
{
	unlink(path);
	rmdir(directory);
}

static long write_file(struct input input)
{
	FILE *file = fopen(path, "we");

	require(file);
	while (input.size > 0) {
		const uint8_t *end = memchr(input.data, '\n', input.size);
		struct input line = take_part(&input, end ? (size_t)(end - input.data) + 1 : input.size);

		if (end && line.data[0] == '!') {
			take_byte(&line);
			fprintf(file, "%08x ", crc32c(0, line.data, line.size - 1));
		}
		fwrite(line.data, 1, line.size, file);
	}

	long length = ftell(file);

	require(fclose(file) == 0);
	return length;
}

static void check_further_change(struct journal *journal)
{
	json_t *expected = json_deep_copy(journal_entries(journal));
	json_t *changes = json_pack("[{s:i}]", "further", 1);
	struct error error;

	require(json_object_update(expected, json_array_get(changes, 0)) == 0);
	require(journal_write(journal, changes, &error) == 0);
	journal_close(journal);
	require(journal_open(directory, &journal, &error) == 0);
	require(json_equal(journal_entries(journal), expected));
	journal_close(journal);
	json_decref(changes);
	json_decref(expected);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct journal *journal;
	struct error error;
	struct stat status;

	if (!path[0]) {
		json_memory_watch();
		require(mkdtemp(directory) && atexit(remove_directory) == 0);
		snprintf(path, sizeof(path), "%s/" JOURNAL_FILE, directory);
		log_set_level(LOG_LEVEL_ERROR);
	}

	long length = write_file((struct input){ data, size });
	bool opens = succeeded(journal_open(directory, &journal, &error), &error);

	if (opens) {
		check_further_change(journal);
		return 0;
	}
	require(error.code == -EBADMSG || error.code == -EPROTONOSUPPORT);
	require(stat(path, &status) == 0 && status.st_size == length);
	return 0;
}
