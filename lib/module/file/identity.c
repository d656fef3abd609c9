/*
 * What is known of the storage behind a path, in two forms. The identity is a list of NAME:VALUE, which is
 * saved and compared at every open. The seed is the text that a default UUID is derived from. Hosts store
 * that UUID, so the seed of a disk must never change.
 */
#include "module/file/disk.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/magic.h>

#include "util/file.h"
#include "util/text.h"

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

#define BLKZNAME _IOR(0x12, 125, char[256]) /* OpenZFS: the dataset of a volume. */

#define SIZE_FACT "size:"
#define FILE_FACT "file:"
#define LONGEST_PATH_FACT 160

/* The first version of the answer to XFS_IOC_FSGEOMETRY, which anybody may ask for. */
struct xfs_geometry {
	uint32_t sizes[8];
	uint64_t counts[4];
	uint8_t uuid[16];
	uint32_t more[7];
};

#define XFS_GET_GEOMETRY _IOR('X', 100, struct xfs_geometry)

struct identity {
	char facts[BDEV_FILE_IDENTITY_SIZE];
	char seed[1024];
	size_t length; /* Of the seed. */
	bool is_legacy;
	bool has_wwid;
	bool has_unique_id;
	bool is_on_nfs;
	int failure;
};

/* Going on without a part that is there would give the data another UUID for this once. Returns `result`. */
static int note(struct identity *identity, int result)
{
	if (file_error_may_pass(result))
		identity->failure = result;
	return result;
}

static int note_call(struct identity *identity, int result)
{
	return note(identity, result < 0 ? -errno : result);
}

static PRINTF_LIKE(2) void add(struct identity *identity, const char *format, ...)
{
	size_t room = sizeof(identity->seed) - identity->length;
	va_list arguments;

	va_start(arguments, format);
	size_t length = (size_t)vsnprintf(identity->seed + identity->length, room, format, arguments);
	va_end(arguments);
	identity->length += MIN(length, room - 1);
}

static PRINTF_LIKE(2) void add_fact(struct identity *identity, const char *format, ...)
{
	char fact[BDEV_FILE_IDENTITY_SIZE / 2];
	size_t used = strlen(identity->facts);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fact, sizeof(fact), format, arguments);
	va_end(arguments);
	for (char *letter = fact; *letter; letter++) {
		if (!isgraph((unsigned char)*letter))
			*letter = '_';
	}
	if (used > 0 && used + 1 < sizeof(identity->facts))
		identity->facts[used++] = ' ';
	text_copy(identity->facts + used, sizeof(identity->facts) - used, fact);
}

/* A container may have none; the rest still tells its files apart. */
static void add_machine(struct identity *identity)
{
	char id[64];

	note(identity, text_read_line(id, sizeof(id), "/etc/machine-id"));
	add(identity, "machine %s\n", id);
}

/* Many file systems make f_fsid from the device's number, which the next boot may change. */
static bool add_file_system(struct identity *identity, int fd)
{
	struct xfs_geometry geometry;
	struct statfs status;
	char id[2 * sizeof(geometry.uuid) + 1];

	if (note_call(identity, fstatfs(fd, &status)) < 0)
		return false;
	switch ((uint32_t)status.f_type) {
	case XFS_SUPER_MAGIC:
		if (note_call(identity, ioctl(fd, XFS_GET_GEOMETRY, &geometry)) < 0)
			return false;
		text_from_bytes(id, geometry.uuid, sizeof(geometry.uuid));
		break;
	case EXT4_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case BCACHEFS_MAGIC:
	case ZFS_MAGIC:
	case TMPFS_MAGIC:
		text_from_bytes(id, (const uint8_t *)&status.f_fsid, sizeof(status.f_fsid));
		break;
	default:
		identity->is_on_nfs = status.f_type == NFS_SUPER_MAGIC;
		return false;
	}
	add(identity, "file system %s\n", id);
	add_fact(identity, "filesystem:%s", id);
	return true;
}

/* Returns whether no other file will ever have the same seed, short of a clone of the file system. */
static bool add_file(struct identity *identity, int fd)
{
	struct statx status = { 0 };
	long generation = 0;

	note_call(identity, statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status));
	add_fact(identity, "inode:%" PRIu64, (uint64_t)status.stx_ino);
	add_machine(identity);

	bool has_file_system = add_file_system(identity, fd);
	bool has_generation = note_call(identity, ioctl(fd, FS_IOC_GETVERSION, &generation)) == 0;
	bool has_birth = status.stx_mask & STATX_BTIME;
	char birth[32];

	/* Inode numbers come again; either of these tells the new file from the old. */
	snprintf(birth, sizeof(birth), "%" PRId64 ".%09u", (int64_t)status.stx_btime.tv_sec,
		 status.stx_btime.tv_nsec);
	if (has_birth)
		add_fact(identity, "birth:%s", birth);
	if (has_generation)
		add_fact(identity, "generation:%ld", generation);
	add(identity, "inode %" PRIu64 "\n", (uint64_t)status.stx_ino);
	/* Whether NFS reports a birth time depends on the kernel and on the server. */
	if (has_birth && (identity->is_legacy || !identity->is_on_nfs))
		add(identity, "born %s\n", birth);
	else if (has_generation)
		add(identity, "generation %ld\n", generation);
	else
		return false;
	return has_file_system;
}

static bool read_attribute(struct identity *identity, dev_t device, const char *folder, const char *name,
			   char *line, size_t size)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s%s", major(device), minor(device), folder, name);

	int result = text_read_line(line, size, path);

	/* That is how some drivers say that a disk has no such attribute. */
	return result != -EIO && note(identity, result) == 0 && line[0] != '\0';
}

static bool read_of_disk(struct identity *identity, dev_t device, const char *name, char *line, size_t size)
{
	bool is_partition = read_attribute(identity, device, "", "partition", line, size);

	return read_attribute(identity, device, is_partition ? "../" : "", name, line, size);
}

bool file_read_disk_attribute(dev_t device, const char *name, char *line, size_t size)
{
	return read_of_disk(&(struct identity){ .length = 0 }, device, name, line, size);
}

/* Those that an authority assigns, or that are random. Cheap and virtual disks repeat the others. */
static bool is_unique_worldwide(const char *attribute, const char *value)
{
	return strstr(attribute, "uuid") || strncmp(value, "naa.", 4) == 0 ||
	       strncmp(value, "eui.", 4) == 0 || strncmp(value, "uuid.", 5) == 0;
}

static bool add_disk(struct identity *identity, dev_t device)
{
	static const char *const attributes[] = { "dm/uuid", "md/uuid", "wwid", "device/wwid", "serial" };
	char value[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (!read_of_disk(identity, device, attributes[i], value, sizeof(value)))
			continue;
		identity->has_unique_id = is_unique_worldwide(attributes[i], value);
		if (identity->has_unique_id)
			identity->has_wwid = strstr(attributes[i], "wwid");
		else
			add_machine(identity);
		add(identity, "disk %s\n", value);
		add_fact(identity, "id:%s", value);
		return true;
	}
	return false;
}

/* A path that a fact cannot hold as it is goes in as a digest. */
static void add_backing_path(struct identity *identity, const char *path)
{
	static const char deleted[] = " (deleted)";
	size_t length = strlen(path);
	char digest[UUID_TEXT_SIZE];

	if (length > strlen(deleted) && strcmp(path + length - strlen(deleted), deleted) == 0)
		length -= strlen(deleted);

	bool fits = length <= LONGEST_PATH_FACT;
	struct uuid derived = uuid_derive(path, length);

	for (size_t i = 0; i < length; i++)
		fits = fits && isgraph((unsigned char)path[i]);
	uuid_to_text(&derived, digest);
	add_fact(identity, FILE_FACT "%.*s", (int)(fits ? length : strlen(digest)), fits ? path : digest);
}

/* Returns whether the seed has the file. If that cannot be opened, the device still tells inode and path. */
static bool add_loop(struct identity *identity, const struct open_file *handle, bool *is_distinct)
{
	char value[PATH_MAX];
	struct loop_info64 info = { 0 };
	struct stat status;

	if (!read_of_disk(identity, handle->device, "loop/backing_file", value, sizeof(value)) ||
	    note_call(identity, ioctl(handle->fd, LOOP_GET_STATUS64, &info)) < 0 || info.lo_rdevice)
		return false;

	int backing = note_call(identity, open(value, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	bool has_file =
		backing >= 0 && note_call(identity, fstat(backing, &status)) == 0 && S_ISREG(status.st_mode);

	if (has_file) {
		*is_distinct = add_file(identity, backing);
		add(identity, "loop at %" PRIu64 "\n", (uint64_t)info.lo_offset);
	} else {
		add_fact(identity, "inode:%" PRIu64, (uint64_t)info.lo_inode);
	}
	add_fact(identity, "offset:%" PRIu64, (uint64_t)info.lo_offset);
	add_backing_path(identity, value);
	if (backing >= 0)
		close(backing);
	return has_file;
}

static bool has_form(const char *name, const char *pattern)
{
	return fnmatch(pattern, name, 0) == 0;
}

/* What outlasts a boot in a disk's sysfs path. The numbers of virtio devices, USB buses and SCSI hosts do
 * not. */
static void add_location(struct identity *identity, const struct open_file *handle)
{
	const char *slot = NULL;
	const char *port = NULL;
	const char *unit = NULL;
	char path[PATH_MAX];
	char value[256] = "";
	char *rest = path;

	snprintf(value, sizeof(value), "/sys/dev/block/%u:%u", major(handle->device), minor(handle->device));
	if (note_call(identity, realpath(value, path) ? 0 : -1) < 0)
		return;
	if (has_form(path, "*/virtual/block/zd[0-9]*") && ioctl(handle->fd, BLKZNAME, value) == 0)
		add_fact(identity, "dataset:%s", value);
	if (read_of_disk(identity, handle->device, "device/image_id", value, sizeof(value)))
		add_fact(identity, "image:%s", value);
	for (const char *name; (name = strsep(&rest, "/"));) {
		if (has_form(name, "*:??:??.?") || has_form(name, "vbd-*") || has_form(name, "*.virtio_mmio"))
			slot = name;
		else if (has_form(name, "[0-9]*-[0-9]*:*.*"))
			port = strchr(name, '-') + 1;
		else if (has_form(name, "[0-9]*:*:*:*"))
			unit = strchr(name, ':') + 1;
	}
	if (slot)
		add_fact(identity, "slot:%s", slot);
	if (port)
		add_fact(identity, "usb:%s", port);
	if (unit)
		add_fact(identity, "unit:%s", unit);
}

/* Returns the same as add_file(). */
static bool add_device(struct identity *identity, const struct open_file *handle, const char *path)
{
	bool is_distinct = add_disk(identity, handle->device);
	uint64_t size = 0;
	char start[32];

	if (!is_distinct && !add_loop(identity, handle, &is_distinct)) {
		add_machine(identity);
		if (identity->is_legacy)
			add(identity, "device %u:%u\n", major(handle->device), minor(handle->device));
		else
			add(identity, "path %s\n", path);
	}

	bool is_partition = read_attribute(identity, handle->device, "", "start", start, sizeof(start));

	if (is_partition)
		add(identity, "partition at %s\n", start);
	if (!identity->has_unique_id && note(identity, file_read_size(handle, &size)) == 0) {
		add_fact(identity, SIZE_FACT "%" PRIu64, size);
		add_location(identity, handle);
	}
	add_fact(identity, "start:%s", is_partition ? start : "0");
	return is_distinct;
}

int file_identify(const struct open_file *handle, const struct bdev_file_options *options,
		  char facts[BDEV_FILE_IDENTITY_SIZE], struct uuid *uuid, struct error *error)
{
	struct identity identity = { .is_legacy = options->default_uuid == BDEV_FILE_UUID_LEGACY };
	bool is_unique = options->default_uuid == BDEV_FILE_UUID_UNIQUE;
	bool is_distinct = handle->is_device ? add_device(&identity, handle, options->filename)
					     : add_file(&identity, handle->fd);

	/* A clone differs only in where it is. Unlike a random UUID, this one is the same at the next export.
	 */
	if (is_unique && !identity.has_wwid) {
		struct uuid path = uuid_derive(options->filename, strlen(options->filename));
		char text[UUID_TEXT_SIZE];

		uuid_to_text(&path, text);
		add_machine(&identity);
		add(&identity, "at %s\n", text);
	}
	if (identity.failure)
		return error_set_errno(error, identity.failure, "cannot identify %s", options->filename);
	*uuid = is_unique && !is_distinct ? uuid_random() : uuid_derive(identity.seed, identity.length);
	memcpy(facts, identity.facts, sizeof(identity.facts));
	return 0;
}

static const char *next_fact(const char *fact)
{
	fact += strcspn(fact, " ");
	return fact + strspn(fact, " ");
}

/* The fact with the name that `like` begins with, or the end of `facts`. */
static const char *find_fact(const char *facts, const char *like)
{
	while (*facts && strncmp(facts, like, strcspn(like, ": ") + 1) != 0)
		facts = next_fact(facts);
	return facts;
}

void file_identity_resize(char identity[BDEV_FILE_IDENTITY_SIZE], uint64_t size)
{
	size_t at = (size_t)(find_fact(identity, SIZE_FACT) - identity);
	char others[BDEV_FILE_IDENTITY_SIZE];

	if (!identity[at])
		return;
	text_copy(others, sizeof(others), identity + at + strcspn(identity + at, " "));
	snprintf(identity + at, BDEV_FILE_IDENTITY_SIZE - at, SIZE_FACT "%" PRIu64 "%s", size, others);
}

static bool both_have(const char *saved, const char *found, const char *name)
{
	return *find_fact(saved, name) && *find_fact(found, name);
}

/* A loop device's path and size only stand in for better facts. With those, its file may move and grow. */
static bool is_superseded(const char *fact, const char *saved, const char *found)
{
	return (find_fact(fact, SIZE_FACT) == fact || find_fact(fact, FILE_FACT) == fact) &&
	       (both_have(saved, found, "birth:") || both_have(saved, found, "generation:"));
}

/* The first fact names the storage. Any other may come or go with the kernel, and counts if both have it. */
bool file_identity_matches(const char *saved, const char *found)
{
	for (const char *fact = saved; *fact; fact = next_fact(fact)) {
		size_t length = strcspn(fact, " ");
		const char *other = find_fact(found, fact);

		if (fact != saved && is_superseded(fact, saved, found))
			continue;
		if ((*other || fact == saved) &&
		    (strcspn(other, " ") != length || strncmp(other, fact, length) != 0))
			return false;
	}
	return true;
}
