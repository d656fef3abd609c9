/* Files that hold a key. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define SECRET_SIZE 256

/* Whether a user has given a key itself where its name or path belongs. Such text must not be quoted. */
bool secret_is_in(const char *text);

/*
 * Refuses a file that another user owns or has any access to. `text` is empty only if `path` is NULL, and the
 * caller wipes it. It blocks.
 */
int secret_read(const char *path, char text[SECRET_SIZE], struct error *error);
