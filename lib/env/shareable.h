/*
 * Moving memory of env_map() into a file in memory, which another process can map, and back. It keeps its
 * address. Private memory is the better kind to serve from: it has transparent hugepages, and reading it
 * allocates nothing. These block, and work on one ENV_CHUNK_UNIT that nobody else uses meanwhile. They return
 * a negative errno on failure.
 */
#pragma once

#include <stddef.h>

/* Returns the descriptor of an empty file for a mapping of `size` bytes. */
int env_share_open(size_t size);

/* The same as env_map(), but all of it is the file's. NULL on failure, also if the file has another size. */
void *env_share_map(int fd, size_t size);

/* `offset` is that of the unit, both in `memory` and in the file. */
int env_share_unit(char *memory, size_t offset, int fd);
int env_unshare_unit(char *memory, size_t offset, int fd, int numa_node);
