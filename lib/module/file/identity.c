/*
 * A UUID that stays with the data: through renames, reboots and upgrades. Hosts store it, so the text that it
 * is derived from must never change. Paths and device numbers are no part of it.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <linux/fs.h>
#include <linux/magic.h>

#include "util/file.h"
#include "util/text.h"

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

/* The first version of the answer to XFS_IOC_FSGEOMETRY, which anybody may ask for. */
struct xfs_geometry {
	uint32_t sizes[8];
	uint64_t counts[4];
	uint8_t uuid[16];
	uint32_t more[7];
};

#define XFS_GET_GEOMETRY _IOR('X', 100, struct xfs_geometry)

struct identity {
	char text[1024];
	size_t length;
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
	size_t room = sizeof(identity->text) - identity->length;
	va_list arguments;

	va_start(arguments, format);
	size_t length = (size_t)vsnprintf(identity->text + identity->length, room, format, arguments);
	va_end(arguments);
	identity->length += MIN(length, room - 1);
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
		return false;
	}
	add(identity, "file system %s\n", id);
	return true;
}

static bool add_file(struct identity *identity, int fd)
{
	struct statx status = { 0 };
	long generation = 0;

	add_machine(identity);

	bool has_file_system = add_file_system(identity, fd);

	note_call(identity, statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status));
	add(identity, "inode %" PRIu64 "\n", (uint64_t)status.stx_ino);
	/* Inode numbers come again; either of these tells the new file from the old. */
	if (status.stx_mask & STATX_BTIME)
		add(identity, "born %" PRId64 ".%09u\n", (int64_t)status.stx_btime.tv_sec,
		    status.stx_btime.tv_nsec);
	else if (note_call(identity, ioctl(fd, FS_IOC_GETVERSION, &generation)) == 0)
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
		if (!is_unique_worldwide(attributes[i], value))
			add_machine(identity);
		add(identity, "disk %s\n", value);
		return true;
	}

	bool is_loop = read_of_disk(identity, device, "loop/backing_file", value, sizeof(value));
	int backing = is_loop ? note_call(identity, open(value, O_RDONLY | O_CLOEXEC)) : -1;
	struct stat status;
	bool stable = false;

	if (backing >= 0 && note_call(identity, fstat(backing, &status)) == 0 && S_ISREG(status.st_mode)) {
		stable = add_file(identity, backing);
		read_of_disk(identity, device, "loop/offset", value, sizeof(value));
		add(identity, "loop at %s\n", value);
	} else {
		add_machine(identity);
		add(identity, "device %u:%u\n", major(device), minor(device));
	}
	if (backing >= 0)
		close(backing);
	return stable;
}

int file_identify(const struct open_file *handle, struct uuid *uuid)
{
	struct identity identity = { .length = 0 };
	char start[32];
	bool stable =
		handle->is_device ? add_disk(&identity, handle->device) : add_file(&identity, handle->fd);

	if (handle->is_device && read_attribute(&identity, handle->device, "", "start", start, sizeof(start)))
		add(&identity, "partition at %s\n", start);
	*uuid = uuid_derive(identity.text, identity.length);
	return identity.failure ? identity.failure : stable;
}
