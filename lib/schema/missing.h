/* SPDK's methods that Heddle lacks. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define MISSING_SKIP_NOTICE "is skipped: it only tunes a part of SPDK that Heddle does not have"

struct missing_group {
	const char *reason;
	const char *methods; /* Separated by spaces. */
	bool is_skipped;     /* They bear on no data and no access, so a call succeeds with a notice. */
};

/* Ends with an empty entry. */
extern const struct missing_group missing_groups[];

/* For a name that is no built-in method. Those of the Ceph module count too. */
bool missing_is_spdks(const char *name);

bool missing_is_skipped(const char *name);

/* Fails with -ENOSYS and the reason if the method is listed. */
int missing_check(const char *name, struct error *error);
