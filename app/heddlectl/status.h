/* The sections of `status`. Each makes rows of JSON, which status.c filters, and prints as tables or as JSON.
 */
#pragma once

#include "client.h"
#include "schema/schema.h"

#define STATUS_CELL_SIZE 4096

/* The answers that several sections need. */
struct status {
	struct client *client;
	json_t *subsystems; /* From nvmf_get_subsystems. */
	json_t *space;	    /* From heddle_get_space. */
	json_t *bdevs;	    /* From bdev_get_bdevs, as an object with the names as its keys. */
};

/* Returns the cell, which may be in `text`; or NULL for "-". */
typedef const char *status_format_fn(const json_t *row, const char *member, char text[STATUS_CELL_SIZE]);

struct status_column {
	const char *heading;
	const char *member;
	status_format_fn *format; /* NULL for a string, a number, or an array of strings. */
};

struct status_section {
	const char *name;		     /* Its member in --json. */
	const struct status_column *columns; /* Ends with an empty entry. */
	/*
	 * Appends an object for each row. The filter keeps a row with the subsystem in its "nqn", or with the
	 * bdev in its "bdev" or among its "bdevs".
	 */
	int (*collect)(const struct status *status, json_t *rows, struct error *error);
	bool is_aside; /* With no other rows than these, nothing is exported. */
};

#define STATUS_COLUMNS(...) ((const struct status_column[]){ __VA_ARGS__, { 0 } })

/* Bytes, with a unit. */
status_format_fn status_format_size;

/* Adds to a cell. */
void status_append(char text[STATUS_CELL_SIZE], const char *format, ...) PRINTF_LIKE(2);

/* One section by itself. The first gives its rows, or NULL. The second says whether it has printed anything.
 */
json_t *status_collect_section(struct client *client, const struct status_section *section,
			       struct error *error);
bool status_print_section(const struct status_section *section, const json_t *rows, bool as_json);

extern const struct status_section status_subsystems;
extern const struct status_section status_namespaces;
extern const struct status_section status_listeners;
extern const struct status_section status_allowed_hosts;
extern const struct status_section status_controllers;
extern const struct status_section status_limits;
extern const struct status_section status_images;
extern const struct status_section status_file_systems;
extern const struct status_section status_warnings;
extern const struct status_section status_pending;
extern const struct status_section status_failing;
extern const struct status_section status_incidents;
