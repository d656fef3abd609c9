/* Reading SPDK's configuration files. These calls block. */
#pragma once

#include <jansson.h>

#include "util/error.h"

#define CONFIG_MAX_SIZE (64 * MIB)

/*
 * Makes *entries a new array of the file's calls, in order. Each is an object with "method", "params" (as
 * written, if there are any) and "where", such as "tgt.json: subsystems[1].config[4]". Nothing is checked
 * against descriptors. An error names the file, and the line or the path of the entry. "-" is standard input.
 * Entries that missing_is_skipped() are left out, with a notice in the log, and older forms are converted.
 */
int config_read(const char *path, json_t **entries, struct error *error);

/* Any JSON file, with a byte order mark and comments allowed. *value is a new reference. */
int config_read_json(const char *path, json_t **value, struct error *error);

/* Appends to `entries` the calls of one {"subsystem", "config"} object, as save_subsystem_config writes. */
int config_add_section(json_t *entries, const json_t *section, const char *where, struct error *error);

/* A whole text file without its byte order mark, and with a lone CR as LF. The caller frees *text. */
int config_read_text(const char *path, char **text, struct error *error);
