/* Sizes in bytes, as people type and read them. */
#pragma once

#include <stdint.h>

#include "util/error.h"

#define SIZE_TEXT_SIZE 16

/*
 * Reads "4096", "128k", "20G", "20 GiB" or "1.5T", up to INT64_MAX bytes. As in LVM and ZFS, every unit is a
 * power of 1024, so "20GB" is "20G". A fraction of a byte is dropped.
 */
int size_parse(const char *text, uint64_t *bytes, struct error *error);

/* Such as "512 B", "20 GiB" or "1.5 TiB", with at most four digits. Returns `text`. */
const char *size_format(uint64_t bytes, char text[SIZE_TEXT_SIZE]);
