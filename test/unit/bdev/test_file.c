/* The aio and uring modules on real files, in $TMPDIR. */
#include "rig.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module/file/file.h"

#define FILE_SIZE (8 * MIB)

static typeof(bdev_aio_create) *create_function;
static char folder[PATH_MAX / 2];
static char path[PATH_MAX];
static _Alignas(4096) char buffer[MIB];

static struct creation {
	bool ended;
	struct bdev *bdev;
	struct error error;
} creation;

static atomic_uint syncs;
static atomic_bool syncs_stall;
static atomic_int next_sync_error;

/* Takes the place of the C library's, to count, stall and fail the real thing. */
int fdatasync(int fildes)
{
	syncs++;
	while (syncs_stall)
		usleep(100);
	errno = atomic_exchange(&next_sync_error, 0);
	return errno ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

static void created(void *context, struct bdev *bdev, const struct error *error)
{
	creation = (struct creation){ .ended = true, .bdev = bdev };
	if (error)
		creation.error = *error;
}

static void start_creating(struct bdev_file_options options)
{
	creation = (struct creation){ .ended = false };
	options.name = options.name ? options.name : "disk";
	options.filename = options.filename ? options.filename : path;
	assert_int_equal(create_function(&options, created, NULL, &creation.error), 0);
	assert_false(creation.ended);
}

static int try_to_create(struct bdev_file_options options)
{
	start_creating(options);
	rig_until(creation.ended);
	return creation.error.code;
}

static struct bdev *create(struct bdev_file_options options)
{
	if (try_to_create(options) < 0)
		fail_msg("%s", creation.error.message);
	return creation.bdev;
}

static void make_file(void)
{
	int fd = open(path, O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0600);

	assert_int_equal(ftruncate(fd, FILE_SIZE), 0);
	close(fd);
}

static int set_up(void **state)
{
	create_function = *state;
	make_file();
	return 0;
}

static uint64_t allocated_bytes(void)
{
	struct stat status;

	assert_int_equal(stat(path, &status), 0);
	return (uint64_t)status.st_blocks * 512;
}

static void a_sparse_file_equals_the_model(void **state)
{
	for (unsigned int round = 0; round < 3; round++) {
		struct bdev *bdev = create((struct bdev_file_options){ .block_size = round == 1 ? 4096 : 0,
								       .no_fallocate = round == 2 });

		assert_int_equal(bdev->block_count, FILE_SIZE / (round == 1 ? 4096 : 512));
		check_against_model(bdev, round, 200);
		rig_delete(bdev);
		make_file();
	}
}

static void more_io_than_the_ring_holds_lands_in_the_file(void **state)
{
	static struct request requests[MIB / 512];
	uint64_t seed = 1;
	struct user user;

	for (size_t i = 0; i < sizeof(buffer); i++)
		buffer[i] = (char)random_next(&seed);
	user_open(&user, create((struct bdev_file_options){ 0 }));
	for (int type = BDEV_IO_WRITE; type >= BDEV_IO_READ; type--) {
		for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
			request_init(&requests[i], &user, type, i, 1, buffer + 512 * i);
			request_submit(&requests[i], &user, 0);
		}
		for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
			assert_int_equal(request_wait(&requests[i]), NVME_STATUS_SUCCESS);
	}
	user_close(&user);

	FILE *file = fopen(path, "re");

	seed = 1;
	for (size_t i = 0; i < sizeof(buffer); i++) {
		char expected = (char)random_next(&seed);

		assert_true((char)fgetc(file) == expected && buffer[i] == expected);
	}
	fclose(file);
}

static void holes_are_punched_unless_fallocate_is_off(void **state)
{
	for (int off = 0; off < 2; off++) {
		struct bdev *bdev = create((struct bdev_file_options){ .no_fallocate = off });
		bool punches = bdev_supports(bdev, BDEV_IO_UNMAP);
		struct request zeroes;
		struct user user;

		assert_false(off && punches);
		user_open(&user, bdev);
		assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, MIB / 512, buffer), NVME_STATUS_SUCCESS);
		assert_int_equal(user_do(&user, BDEV_IO_WRITE_ZEROES, 0, MIB / 512, NULL),
				 NVME_STATUS_SUCCESS);
		assert_true(allocated_bytes() >= MIB);
		request_init(&zeroes, &user, BDEV_IO_WRITE_ZEROES, 0, MIB / 512, NULL);
		zeroes.io.flags = BDEV_IO_MAY_DEALLOCATE;
		request_submit(&zeroes, &user, 0);
		assert_int_equal(request_wait(&zeroes), NVME_STATUS_SUCCESS);
		assert_int_equal(allocated_bytes() < MIB, punches);
		user_close(&user);
		rig_delete(bdev);
	}
}

static void flushes_share_a_sync_but_never_one_that_began_before_them(void **state)
{
	struct request flushes[20];
	struct user user;

	user_open(&user, create((struct bdev_file_options){ .write_cache = true }));
	syncs = 0;
	syncs_stall = true;
	for (unsigned int i = 0; i < ARRAY_SIZE(flushes); i++) {
		request_init(&flushes[i], &user, BDEV_IO_FLUSH, 0, 0, NULL);
		request_submit(&flushes[i], &user, i);
		rig_until(syncs == 1);
	}
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), NVME_STATUS_SUCCESS);
	rig_settle();
	assert_false(flushes[0].ended || flushes[1].ended || flushes[2].ended);
	syncs_stall = false;
	for (unsigned int i = 0; i < ARRAY_SIZE(flushes); i++)
		assert_int_equal(request_wait(&flushes[i]), NVME_STATUS_SUCCESS);
	assert_int_equal(syncs, 2);
	user_close(&user);
}

/* They are smaller than a block of the file system, so none takes RWF_DSYNC on any disk. */
static void writes_wait_for_a_sync_that_they_share_and_fail_with_it(void **state)
{
	struct request writes[20];
	struct user user;
	int view = open(path, O_RDONLY | O_CLOEXEC);
	char byte = 0;

	user_open(&user, create((struct bdev_file_options){ 0 }));
	syncs = 0;
	syncs_stall = true;
	buffer[0] = 1;
	for (unsigned int i = 0; i < ARRAY_SIZE(writes); i++) {
		request_init(&writes[i], &user, BDEV_IO_WRITE, 8ULL * i, 1, buffer);
		request_submit(&writes[i], &user, 0);
		rig_until(syncs == 1 && pread(view, &byte, 1, 4096L * i) == 1 && byte == 1);
	}
	rig_settle();
	for (unsigned int i = 0; i < ARRAY_SIZE(writes); i++)
		assert_false(writes[i].ended);
	syncs_stall = false;
	for (unsigned int i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(request_wait(&writes[i]), NVME_STATUS_SUCCESS);
	assert_in_range(syncs, 2, ARRAY_SIZE(writes) / 2);
	next_sync_error = EIO;
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), NVME_STATUS_WRITE_FAULT);
	user_close(&user);
	close(view);
}

static void after_a_failed_sync_no_flush_and_no_fua_succeeds(void **state)
{
	struct request request;
	struct user user;

	user_open(&user, create((struct bdev_file_options){ .write_cache = true }));
	next_sync_error = EIO;
	for (unsigned int i = 0; i < 4; i++) {
		request_init(&request, &user, i < 2 ? BDEV_IO_FLUSH : BDEV_IO_WRITE, 0, 1, buffer);
		request.io.flags = BDEV_IO_FUA;
		request_submit(&request, &user, i);
		assert_int_equal(request_wait(&request), NVME_STATUS_WRITE_FAULT);
	}
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 1, buffer), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static void a_locked_file_is_waited_for_but_not_forever(void **state)
{
	int holder = open(path, O_RDONLY | O_CLOEXEC);

	assert_int_equal(flock(holder, LOCK_EX | LOCK_NB), 0);
	assert_int_equal(try_to_create((struct bdev_file_options){ .lock_wait = 30 * MILLISECOND }), -EBUSY);
	assert_contains(creation.error.message, "locked by another process");

	start_creating((struct bdev_file_options){ .lock_wait = 3600 * SECOND });
	rig_delete_all(NULL);
	assert_int_equal(creation.error.code, -EBUSY);

	start_creating((struct bdev_file_options){ .lock_wait = 3600 * SECOND });
	for (int turn = 0; turn < 30; turn++)
		rig_turn(NEVER);
	assert_false(creation.ended);
	assert_int_equal(flock(holder, LOCK_UN), 0);
	rig_until(creation.ended);
	assert_non_null(creation.bdev);
	assert_int_equal(flock(holder, LOCK_SH | LOCK_NB), -1);

	assert_int_equal(try_to_create((struct bdev_file_options){ .name = "b", .lock_wait = 3600 * SECOND }),
			 -EBUSY);
	assert_contains(creation.error.message, "in use by bdev 'disk'");
	rig_delete(bdev_find("disk"));
	assert_int_equal(flock(holder, LOCK_EX | LOCK_NB), 0);
	close(holder);
}

static void note_descriptor(void *context, int fd)
{
	*(int *)context = fd;
}

static void a_duplicate_keeps_the_locks_and_opens_the_file_whatever_its_path(void **state)
{
	struct bdev *bdev = create((struct bdev_file_options){ 0 });
	int other = open(path, O_RDONLY | O_CLOEXEC);
	struct error error;
	struct user user;
	int fd = 0;

	assert_int_equal(bdev_file_dup(bdev, note_descriptor, &fd, &error), 0);
	rig_until(fd);
	assert_true(fd > 0);
	rig_delete(bdev);
	assert_int_equal(flock(other, LOCK_SH | LOCK_NB), -1);

	bdev = create((struct bdev_file_options){ .filename = "/nonexistent", .fd = fd });
	user_open(&user, bdev);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
	user_close(&user);
	assert_int_equal(flock(other, LOCK_SH | LOCK_NB), -1);
	rig_delete(bdev);
	rig_until(flock(other, LOCK_SH | LOCK_NB) == 0);
	close(other);
}

static struct uuid uuid_of(const char *filename)
{
	struct bdev *bdev = create((struct bdev_file_options){ .filename = filename });
	struct uuid uuid = bdev->uuid;

	assert_false(bdev->uuid_is_random);
	rig_delete(bdev);
	return uuid;
}

static void the_uuid_follows_the_file_and_not_its_name(void **state)
{
	uint64_t next_tick = clock_now() + 20 * MILLISECOND;
	struct uuid first = uuid_of(path);
	char moved[PATH_MAX];

	snprintf(moved, sizeof(moved), "%s/moved", folder);
	assert_int_equal(rename(path, moved), 0);
	assert_int_equal(truncate(moved, 2 * FILE_SIZE), 0);

	struct uuid renamed = uuid_of(moved);

	assert_int_equal(unlink(moved), 0);
	rig_until(clock_now() > next_tick); /* Birth times are only as fine as the kernel's tick. */
	make_file();

	struct uuid successor = uuid_of(path);

	assert_true(uuid_equal(&first, &renamed));
	assert_false(uuid_equal(&first, &successor));
}

static int rescan(struct bdev *bdev, off_t size)
{
	struct error error;
	int outcome = 0;

	assert_int_equal(truncate(path, size), 0);
	assert_int_equal(bdev_file_rescan(bdev, true, rig_note_done, &outcome, &error), 0);
	rig_until(outcome);
	return outcome;
}

static void a_rescan_takes_the_new_size_and_a_cut_file_fails_reads_until_then(void **state)
{
	struct bdev *bdev = create((struct bdev_file_options){ 0 });
	struct user user;

	user_open(&user, bdev);
	assert_int_equal(rescan(bdev, 2 * FILE_SIZE + 100), 1);
	assert_int_equal(user.resizes, 1);
	assert_int_equal(bdev->block_count, 2 * FILE_SIZE / 512);
	assert_int_equal(truncate(path, 4096), 0);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 16, buffer), NVME_STATUS_UNRECOVERED_READ_ERROR);
	assert_int_equal(rescan(bdev, 4096), 1);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 16, buffer), -ERANGE);
	assert_int_equal(rescan(bdev, 0), -EINVAL);
	user_close(&user);
}

static void a_read_only_file_takes_no_change(void **state)
{
	struct user user;

	user_open(&user, create((struct bdev_file_options){ .read_only = true }));
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 1, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), -EROFS);
	assert_int_equal(user_do(&user, BDEV_IO_UNMAP, 0, 1, NULL), -EROFS);
	user_close(&user);
}

static void what_is_no_disk_is_refused_by_name(void **state)
{
	assert_int_equal(try_to_create((struct bdev_file_options){ .filename = folder }), -EINVAL);
	assert_contains(creation.error.message, "neither a regular file nor a block device");
	assert_int_equal(truncate(path, 511), 0);
	assert_int_equal(try_to_create((struct bdev_file_options){ 0 }), -EINVAL);
	assert_contains(creation.error.message, "smaller than one block");
	assert_int_equal(unlink(path), 0);
	assert_int_equal(try_to_create((struct bdev_file_options){ 0 }), -ENOENT);
	assert_contains(creation.error.message, path);
}

static void a_seek_finds_what_was_written_in_a_sparse_file(void **state)
{
	const uint32_t blocks = FILE_SIZE / 512, first = blocks / 2, count = 2 * MIB / 512;
	struct user user;

	user_open(&user, create((struct bdev_file_options){ .block_size = 512 }));
	if (user_seek(&user, BDEV_IO_SEEK_DATA, 0, blocks) == 0) {
		user_close(&user);
		skip(); /* The file system does not tell where its holes are. */
	}
	memset(buffer, 1, sizeof(buffer));
	for (uint32_t done = 0; done < count; done += sizeof(buffer) / 512)
		assert_int_equal(user_do(&user, BDEV_IO_WRITE, first + done, sizeof(buffer) / 512, buffer),
				 0);
	assert_int_equal(user_do(&user, BDEV_IO_FLUSH, 0, 0, NULL), 0);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, 1, blocks - 1), first);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, 1, 10), 11);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, first + 1, 10), first + 1);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, first + count, 10), first + count + 10);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_HOLE, 1, blocks - 1), 1);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_HOLE, first + 1, 10), first + 11);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_HOLE, first, blocks - first), first + count);
	user_close(&user);
}

#define engine_test(engine, test)                                                                \
	{                                                                                        \
#engine ": " #test, test, set_up, rig_delete_all, (void *)bdev_##engine##_create \
	}
#define both_engines(test) engine_test(aio, test), engine_test(uring, test)

int main(void)
{
	const struct CMUnitTest tests[] = {
		both_engines(a_sparse_file_equals_the_model),
		both_engines(more_io_than_the_ring_holds_lands_in_the_file),
		both_engines(a_rescan_takes_the_new_size_and_a_cut_file_fails_reads_until_then),
		both_engines(writes_wait_for_a_sync_that_they_share_and_fail_with_it),
		both_engines(after_a_failed_sync_no_flush_and_no_fua_succeeds),
		both_engines(a_seek_finds_what_was_written_in_a_sparse_file),
		engine_test(aio, holes_are_punched_unless_fallocate_is_off),
		engine_test(aio, flushes_share_a_sync_but_never_one_that_began_before_them),
		engine_test(aio, a_locked_file_is_waited_for_but_not_forever),
		engine_test(aio, a_duplicate_keeps_the_locks_and_opens_the_file_whatever_its_path),
		engine_test(aio, the_uuid_follows_the_file_and_not_its_name),
		engine_test(aio, a_read_only_file_takes_no_change),
		engine_test(aio, what_is_no_disk_is_refused_by_name),
	};
	const char *parent = getenv("TMPDIR");

	if (syscall(SYS_io_destroy, 0) < 0 && errno == ENOSYS)
		return skip_all("the system has no Linux AIO, as under qemu-user");
	snprintf(folder, sizeof(folder), "%s/heddle-test-XXXXXX", parent ? parent : "/var/tmp");
	if (!mkdtemp(folder)) {
		perror(folder);
		return 1;
	}
	snprintf(path, sizeof(path), "%s/disk", folder);

	int failures = cmocka_run_group_tests(tests, rig_start, rig_stop);

	unlink(path);
	rmdir(folder);
	return failures;
}
