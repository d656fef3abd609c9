/*
 * The state on disk: a map from keys to JSON values, as one file of checksummed changes. Its format is in
 * doc/state.md. Every call blocks, and they must not overlap.
 */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/error.h"

#define JOURNAL_FILE "journal"

struct journal;

/*
 * Makes the directory if it is missing, locks it, and reads the file, which it does not change. Fails with
 * -EBADMSG if that is damaged, and -EPROTONOSUPPORT if a later release wrote it.
 */
int journal_open(const char *directory, struct journal **opened, struct error *error);
void journal_close(struct journal *journal);

/* The map, with its keys in the order in which they came. NULL if nothing was ever saved. */
const json_t *journal_entries(const struct journal *journal);

/*
 * `changes` is an array of objects, each of which sets its keys, or removes those that it maps to null. When
 * this returns 0 they survive a loss of power; otherwise none is kept, unless the journal is in doubt. They
 * must never be edited.
 */
int journal_write(struct journal *journal, const json_t *changes, struct error *error);

/*
 * Whether a failed write could not be taken out of the file, so that the next journal_open() may find it. The
 * map never has it. The next write or rewrite that succeeds ends the doubt.
 */
bool journal_is_in_doubt(const struct journal *journal);

/* Writes the file anew from memory, so that the next journal_open() finds what this journal holds. */
int journal_rewrite(struct journal *journal, struct error *error);
