/* What a file means as a whole, where SPDK's releases have differed. */
#pragma once

#include <jansson.h>

/* Rewrites the entries of config_read() as a file of today would have them. Returns 0 or -ENOMEM. */
int older_files_convert(json_t *entries);
