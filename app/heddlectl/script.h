/* A file of commands: one a line, quoted as in the shell, with # for comments. */
#pragma once

#include "util/error.h"

#define SCRIPT_MAX_WORDS 256

struct script {
	char *next; /* In a text that it may overwrite. */
	int next_line;
	int line; /* Where the last command, or the mistake, is. */
};

/* Fills `words`, and ends them with NULL. Returns their count, 0 at the end, or a negative errno. */
int script_next(struct script *script, char *words[SCRIPT_MAX_WORDS], struct error *error);
