/* UUIDs as values, on libuuid. */
#include "util/uuid.h"

#include <string.h>
#include <uuid/uuid.h>

struct uuid uuid_random(void)
{
	struct uuid uuid;

	uuid_generate_random(uuid.bytes);
	return uuid;
}

struct uuid uuid_derive(const void *name, size_t length)
{
	/* Hosts know their disks by what is derived from this. It can never change. */
	static const uuid_t space = { 0x6b, 0x1d, 0x52, 0xe7, 0x94, 0x3a, 0x4c, 0x08,
				      0xb5, 0x7e, 0x21, 0xc9, 0x0f, 0xd3, 0x86, 0x4a };
	struct uuid uuid;

	uuid_generate_sha1(uuid.bytes, space, name, length);
	return uuid;
}

struct uuid uuid_mark_renewed(struct uuid uuid)
{
	/* Bytes 4 to 8, with the version and the variant of RFC 9562. They can never change either. */
	static const uint8_t mark[] = { 0x4e, 0xd1, 0x8d, 0x15, 0xac };

	memcpy(uuid.bytes + 4, mark, sizeof(mark));
	return uuid;
}

bool uuid_is_renewed(const struct uuid *uuid)
{
	struct uuid marked = uuid_mark_renewed(*uuid);

	return uuid_equal(uuid, &marked);
}

bool uuid_from_text(struct uuid *uuid, const char *text)
{
	return uuid_parse(text, uuid->bytes) == 0;
}

void uuid_to_text(const struct uuid *uuid, char text[UUID_TEXT_SIZE])
{
	uuid_unparse_lower(uuid->bytes, text);
}

bool uuid_is_zero(const struct uuid *uuid)
{
	return uuid_is_null(uuid->bytes);
}

bool uuid_equal(const struct uuid *a, const struct uuid *b)
{
	return uuid_compare(a->bytes, b->bytes) == 0;
}
