/* Telling the image files of virtual machines from raw disks. */
#include "unit.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../../app/heddlectl/image_format.h"

static const char *format_of(const char *content, size_t length)
{
	int fd = memfd_create("image", MFD_CLOEXEC);
	char path[64];

	assert_int_equal(write(fd, content, length), length);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	const char *format;

	assert_int_equal(image_format(path, &format), 0);
	close(fd);
	return format ? format : "raw";
}

#define FORMAT_OF(literal) format_of(literal, sizeof(literal) - 1)

static void an_image_is_known_by_its_header(void **state)
{
	assert_string_equal(FORMAT_OF("QFI\xfb\0\0\0\3\0\0\0\0"), "qcow2");
	assert_string_equal(FORMAT_OF("KDMV\1\0\0\0\3\0\0\0"), "VMDK");
	assert_string_equal(FORMAT_OF("COWD\1\0\0\0"), "VMDK");
	assert_string_equal(FORMAT_OF("# Disk DescriptorFile\nversion=1\nCID=fffffffe\n"), "VMDK");
	assert_string_equal(FORMAT_OF("vhdxfileQ\0E\0M\0U\0"), "VHDX");
}

static void anything_else_is_raw(void **state)
{
	assert_string_equal(FORMAT_OF(""), "raw");
	assert_string_equal(FORMAT_OF("QFI"), "raw");
	assert_string_equal(FORMAT_OF("\0\0\0\0vhdxfile"), "raw");

	const char *format;

	assert_int_equal(image_format("/no/such", &format), -ENOENT);
	assert_int_equal(image_format("/", &format), 0);
	assert_null(format);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_image_is_known_by_its_header),
		cmocka_unit_test(anything_else_is_raw),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
