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

/*
 * Returns how many words name the client, as in "sudo ./scripts/rpc.py -s SOCKET METHOD". Fails if they name
 * another socket than `socket`, which may be NULL.
 */
int script_skip_client(char *const *words, const char *socket, struct error *error);
