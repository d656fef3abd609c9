/* The state file under damage, failing writes and loss of power. A sync is what puts bytes on the "disk". */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/journal.h"
#include "unit.h"
#include "util/log.h"

#define IMAGE_SIZE (256 * KIB)

struct image {
	size_t length;
	char bytes[IMAGE_SIZE];
};

static char directory[64];
static char path[96];
static struct error error;

/* The file that the directory names on the disk, and the contents that each file has there. */
static ino_t durable_name;
static struct {
	ino_t inode;
	struct image image;
} synced[2];
static int syncs_until_failure = -1;

int __wrap_fsync(int fd);
int __wrap_fdatasync(int fd);

static void read_image(const char *name, struct image *image)
{
	int fd = open(name, O_RDONLY);
	ssize_t length = read(fd, image->bytes, IMAGE_SIZE);

	assert_in_range(length, 0, IMAGE_SIZE - 1);
	image->length = (size_t)length;
	close(fd);
}

static void write_image(const struct image *image, size_t length)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0600);

	assert_int_equal(write(fd, image->bytes, length), length);
	assert_int_equal(ftruncate(fd, (off_t)length), 0);
	close(fd);
}

int __wrap_fsync(int fd)
{
	struct stat status;
	char name[32];

	if (syncs_until_failure >= 0 && syncs_until_failure-- == 0) {
		errno = EIO;
		return -1;
	}
	assert_int_equal(fstat(fd, &status), 0);
	if (S_ISDIR(status.st_mode)) {
		durable_name = stat(path, &status) == 0 ? status.st_ino : 0;
		return 0;
	}

	size_t slot = (synced[0].inode == durable_name) != (status.st_ino == durable_name);

	snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
	synced[slot].inode = status.st_ino;
	if (synced[!slot].inode == status.st_ino)
		synced[!slot].inode = 1;
	read_image(name, &synced[slot].image);
	return 0;
}

int __wrap_fdatasync(int fd)
{
	return __wrap_fsync(fd);
}

static int set_up(void **state)
{
	snprintf(directory, sizeof(directory), "/tmp/heddle-journal-XXXXXX");
	assert_non_null(mkdtemp(directory));
	snprintf(path, sizeof(path), "%s/" JOURNAL_FILE, directory);
	durable_name = 0;
	synced[0].inode = synced[1].inode = 1;
	syncs_until_failure = -1;
	return 0;
}

static int tear_down(void **state)
{
	unlink(path);
	return rmdir(directory);
}

static struct journal *open_journal(void)
{
	struct journal *journal = NULL;

	if (journal_open(directory, &journal, &error) < 0)
		fail_msg("%s", error.message);
	return journal;
}

/* A negative value removes the key. `model` follows if the write succeeds. */
static int put(struct journal *journal, json_t *model, unsigned int number, int value)
{
	char key[16];

	snprintf(key, sizeof(key), "k\t%u", number);

	json_t *changes = json_pack("[{s:o}]", key, value < 0 ? json_null() : json_integer(value));
	int result = journal_write(journal, changes, &error);

	json_decref(changes);
	if (result == 0 && value < 0)
		json_object_del(model, key);
	else if (result == 0)
		json_object_set_new(model, key, json_integer(value));
	return result;
}

/* The order of the keys counts too. */
static void assert_holds(const json_t *model)
{
	struct journal *journal = open_journal();
	char *found = journal_entries(journal) ? json_dumps(journal_entries(journal), 0) : strdup("{}");
	char *expected = json_dumps(model, 0);

	assert_string_equal(found, expected);
	free(found);
	free(expected);
	journal_close(journal);
}

static void lose_power(struct journal *journal)
{
	const struct image *image = &synced[synced[1].inode == durable_name].image;

	journal_close(journal);
	if (durable_name)
		write_image(image, image->length);
	else
		unlink(path);
}

static void what_was_acknowledged_survives_loss_of_power_and_compaction(void **state)
{
	struct journal *journal = open_journal();
	json_t *model = json_object();
	uint64_t seed = 6;
	struct stat status;

	assert_null(journal_entries(journal));
	for (int i = 0; i < 5000; i++) {
		assert_int_equal(
			put(journal, model, random_below(&seed, 40), random_below(&seed, 4) ? i : -1), 0);
		if (i > 0 && random_below(&seed, 100) > 0)
			continue;
		lose_power(journal);
		assert_holds(model);
		journal = open_journal();
	}
	journal_close(journal);
	assert_holds(model);
	assert_int_equal(stat(path, &status), 0);
	assert_in_range(status.st_size, 1, 32 * KIB);
	assert_int_equal(status.st_mode & 0777, 0600);
	json_decref(model);
}

static void a_write_whose_sync_fails_leaves_no_trace(void **state)
{
	for (int attempt = 0; attempt < 8; attempt++) {
		json_t *model = json_object();
		int failures = 0;

		tear_down(NULL);
		set_up(NULL);

		struct journal *journal = open_journal();

		syncs_until_failure = attempt / 2;
		for (unsigned int key = 0; key < 4 && (attempt % 2 || !failures); key++)
			failures += put(journal, model, key, 1) == -EIO;
		assert_int_equal(failures, 1);
		assert_contains(error.message, path);
		journal_close(journal);
		assert_holds(model);
		lose_power(open_journal());
		assert_holds(model);
		json_decref(model);
	}
}

static void a_full_disk_fails_one_write_and_not_the_next(void **state)
{
	struct journal *journal = open_journal();
	json_t *model = json_object();
	struct rlimit limit;
	struct stat status;

	signal(SIGXFSZ, SIG_IGN);
	assert_int_equal(put(journal, model, 1, 1), 0);
	assert_int_equal(stat(path, &status) | getrlimit(RLIMIT_FSIZE, &limit), 0);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ (rlim_t)status.st_size + 5, limit.rlim_max });

	int result = put(journal, model, 2, 2);

	setrlimit(RLIMIT_FSIZE, &limit);
	assert_int_equal(result, -EFBIG);
	assert_int_equal(put(journal, model, 3, 3), 0);
	journal_close(journal);
	assert_holds(model);
	json_decref(model);
}

static void assert_refused_and_untouched(const struct image *image, size_t length)
{
	static struct image after;
	struct journal *journal;

	write_image(image, length);
	assert_int_equal(journal_open(directory, &journal, &error), -EBADMSG);
	assert_contains(error.message, path);
	read_image(path, &after);
	assert_int_equal(after.length, length);
	assert_memory_equal(after.bytes, image->bytes, length);
}

static void any_flipped_bit_or_missing_end_is_damage(void **state)
{
	static struct image image;
	struct journal *journal = open_journal();

	for (unsigned int key = 0; key < 3; key++)
		assert_int_equal(put(journal, NULL, key, 1), 0);
	journal_close(journal);
	read_image(path, &image);
	for (size_t at = 0; at < image.length; at++) {
		assert_refused_and_untouched(&image, at);
		for (int bit = 0; bit < 8; bit++) {
			image.bytes[at] ^= (char)(1 << bit);
			assert_refused_and_untouched(&image, image.length);
			image.bytes[at] ^= (char)(1 << bit);
		}
	}
}

static void a_write_that_power_cut_short_is_left_out(void **state)
{
	static struct image before, torn;
	struct journal *journal = open_journal();
	json_t *model = json_object();

	assert_int_equal(put(journal, model, 1, 1), 0);
	read_image(path, &before);
	assert_int_equal(put(journal, NULL, 2, 2), 0);
	read_image(path, &torn);
	memcpy(torn.bytes, before.bytes, before.length);
	journal_close(journal);
	for (size_t length = before.length; length <= torn.length; length++) {
		/* At its full length, it is the middle that never arrived. */
		if (length == torn.length)
			memset(torn.bytes + before.length + 3, 0, 8);
		write_image(&torn, length);
		assert_holds(model);
		journal = open_journal();
		assert_int_equal(put(journal, model, 3, 3), 0);
		journal_close(journal);
		assert_holds(model);
		json_object_del(model, "k\t3");
	}
	json_decref(model);
}

static void a_change_that_a_start_has_read_survives_loss_of_power(void **state)
{
	static struct image before, unsynced;
	struct journal *journal = open_journal();
	json_t *model = json_object();

	assert_int_equal(put(journal, model, 1, 1), 0);
	read_image(path, &before);
	assert_int_equal(put(journal, model, 2, 2), 0);
	read_image(path, &unsynced);
	journal_close(journal);

	/* As after a kill between the append and its sync. */
	synced[synced[1].inode == durable_name].image = before;
	memcpy(unsynced.bytes, before.bytes, before.length);
	write_image(&unsynced, unsynced.length);

	syncs_until_failure = 0;
	assert_int_equal(journal_open(directory, &journal, &error), -EIO);
	assert_contains(error.message, path);
	lose_power(open_journal());
	assert_holds(model);
	json_decref(model);
}

static void a_file_that_was_removed_is_written_again(void **state)
{
	struct journal *journal = open_journal();
	json_t *model = json_object();

	assert_int_equal(put(journal, model, 1, 1), 0);
	assert_int_equal(unlink(path), 0);
	assert_int_equal(put(journal, model, 2, 2), 0);
	journal_close(journal);
	assert_holds(model);
	json_decref(model);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(what_was_acknowledged_survives_loss_of_power_and_compaction),
		TEST(a_write_whose_sync_fails_leaves_no_trace),
		TEST(a_full_disk_fails_one_write_and_not_the_next),
		TEST(any_flipped_bit_or_missing_end_is_damage),
		TEST(a_write_that_power_cut_short_is_left_out),
		TEST(a_change_that_a_start_has_read_survives_loss_of_power),
		TEST(a_file_that_was_removed_is_written_again),
	};

	log_set_level(LOG_LEVEL_ERROR);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
