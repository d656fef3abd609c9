/* pool check: reads a volume store as a load would, without a target, and changes nothing. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "module/lvol/reader.h"

struct check {
	struct lvol_reader reader;
	struct lvol_metadata metadata;
	int fd;
};

static void read_file(struct lvol_reader *reader, struct lvol_transfer *transfers, size_t count)
{
	int fd = container_of(reader, struct check, reader)->fd;

	for (struct lvol_transfer *each = transfers; each < transfers + count; each++)
		each->has_failed =
			pread(fd, each->data, each->length, (off_t)each->offset) != (ssize_t)each->length;
}

static void report(struct lvol_reader *reader, const char *text)
{
	printf("Fault: %s.\n", text);
}

/* A store that is loaded changes while it is read, and would seem damaged. */
static int open_unused(struct check *check, const char *path, struct error *error)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return error_set(error, -EINVAL, "%s is neither a file nor a block device", path);
	check->fd = open(path, O_RDONLY | O_CLOEXEC | (S_ISBLK(status.st_mode) ? O_EXCL : 0));
	if (check->fd < 0 ? errno == EBUSY : flock(check->fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return error_set(error, -EBUSY, "%s is in use; stop the target, or delete the bdev first",
				 path);

	off_t size = check->fd < 0 ? -1 : lseek(check->fd, 0, SEEK_END);

	check->reader.size = (uint64_t)size;
	return size < 0 ? error_set_errno(error, -errno, "cannot open %s", path) : 0;
}

static int check_signature(const struct check *check, const char *path, struct error *error)
{
	static char header[LVOL_HEADER_SIZE];
	ssize_t length = pread(check->fd, header, sizeof(header), 0);
	enum lvol_signature found =
		length < 0 ? LVOL_FOUND_STORE : lvol_find_signature(header, (size_t)length);

	if (found == LVOL_FOUND_STORE)
		return 0;
	return error_set(error, -EINVAL, "%s %s", path,
			 found == LVOL_FOUND_SPDK_STORE
				 ? "holds a store of SPDK's, which Heddle does not read"
				 : "holds no volume store");
}

static bool is_offline(const struct lvol_layer *layer)
{
	while (layer && !(layer->description.flags & LVOL_DAMAGED))
		layer = layer->parent;
	return layer != NULL;
}

static int summarize(const struct check *check, struct error *error)
{
	const struct lvol_metadata *metadata = &check->metadata;
	size_t volumes = 0;
	size_t offline = 0;

	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if (layer->description.flags & (LVOL_HIDDEN | LVOL_EXTERNAL))
			continue;
		volumes++;
		offline += is_offline(layer);
		if (is_offline(layer))
			printf("Offline: %s/%s\n", metadata->superblock.name, layer->description.name);
	}
	printf("Store '%s', format %d: %zu volumes use %" PRIu64 " of %u clusters of %u bytes.\n",
	       metadata->superblock.name, LVOL_VERSION, volumes, (uint64_t)metadata->committed,
	       metadata->geometry.data_clusters, metadata->cluster_size);
	if (check->reader.replay.unsealed_count)
		printf("A load will drop %zu unflushed writes whose data did not reach the disk.\n",
		       check->reader.replay.unsealed_count);
	if (offline)
		return error_set(error, -EBADMSG,
				 "%zu volumes are offline; delete them, or revert them to sound snapshots",
				 offline);
	if (check->reader.bad_copies)
		return error_set(error, -EBADMSG,
				 "nothing is lost, and the next load repairs the bad copies");
	puts("No volume is damaged.");
	return 0;
}

static int check_store(struct client *client, const json_t *params, struct error *error)
{
	struct check check = { .reader = { .read = read_file, .report = report }, .fd = -1 };
	const char *path = param_string(params, "file");
	int result = open_unused(&check, path, error) ?: check_signature(&check, path, error);

	lvol_metadata_init(&check.metadata);
	if (result == 0 && lvol_read_store(&check.reader, &check.metadata, error) < 0)
		result = error_prefix(error, "the store in %s cannot be loaded", path);
	if (result == 0)
		result = summarize(&check, error);
	lvol_metadata_destroy(&check.metadata);
	free(check.reader.replay.unsealed);
	if (check.fd >= 0)
		close(check.fd);
	return result;
}

static const struct param parameters[] = {
	PARAM_STRING("file", NULL, "The file or block device. No target may have it open.",
		     .traits = REQUIRED),
	{ 0 },
};

const struct command command_pool_check = {
	.method = { .name = "pool check",
		    .help = "Check a pool's metadata without a target. It fails if anything is damaged.",
		    .positionals = "file",
		    .params = parameters },
	.run = check_store,
};
