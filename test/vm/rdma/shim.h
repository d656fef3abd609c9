/* What the libraries for LD_PRELOAD share. */
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(function) ((__typeof__(&(function)))dlvsym(RTLD_NEXT, #function, "IBVERBS_1.1"))

/* Whether the file that this environment variable names exists. */
static inline bool file_exists(const char *variable)
{
	const char *path = getenv(variable);

	return path && access(path, F_OK) == 0;
}
