/* Little-endian wire integers. They are structs, so that using one without conversion does not compile. */
#pragma once

#include <endian.h>
#include <stdint.h>

typedef struct __attribute__((packed)) {
	uint16_t raw;
} le16;
typedef struct __attribute__((packed)) {
	uint32_t raw;
} le32;
typedef struct __attribute__((packed)) {
	uint64_t raw;
} le64;

static inline uint16_t from_le16(le16 value)
{
	return le16toh(value.raw);
}

static inline uint32_t from_le32(le32 value)
{
	return le32toh(value.raw);
}

static inline uint64_t from_le64(le64 value)
{
	return le64toh(value.raw);
}

static inline le16 to_le16(uint16_t value)
{
	return (le16){ htole16(value) };
}

static inline le32 to_le32(uint32_t value)
{
	return (le32){ htole32(value) };
}

static inline le64 to_le64(uint64_t value)
{
	return (le64){ htole64(value) };
}
