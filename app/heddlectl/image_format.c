/* Each format is known by how its file begins. */
#include "image_format.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/macros.h"

static const struct {
	const char *name;
	const char *magic;
} formats[] = {
	{ "qcow2", "QFI\xfb" },
	{ "VMDK", "KDMV" },		     /* A sparse extent. */
	{ "VMDK", "COWD" },		     /* The same of ESXi. */
	{ "VMDK", "# Disk DescriptorFile" }, /* Text that names the files with the data. */
	{ "VHDX", "vhdxfile" },
	{ IMAGE_FORMAT_POOL, "HEDDLEVS" },
	{ IMAGE_FORMAT_MEMBER, "HEDLRAID" },
};

int image_format(const char *path, const char **format)
{
	char start[32] = "";
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	*format = NULL;
	if (fd < 0)
		return -errno;

	ssize_t length = pread(fd, start, sizeof(start), 0);

	close(fd);
	for (size_t i = 0; length > 0 && i < ARRAY_SIZE(formats); i++) {
		if (memcmp(start, formats[i].magic, strlen(formats[i].magic)) == 0)
			*format = formats[i].name;
	}
	return 0;
}
