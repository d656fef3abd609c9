/* The hugepages behind chunks. Any thread, while the EAL runs; both functions may block. */
#pragma once

#include <stddef.h>

/* Zero-filled, and aligned to ENV_CHUNK_UNIT, of which `size` is a multiple. NULL if too few are left. */
void *env_hugepage_alloc(size_t size, int numa_node);
void env_hugepage_free(void *address, size_t size);
