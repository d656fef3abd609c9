/* Tables for the terminal. Every cell is escaped, since hosts choose their own names. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/macros.h"

/* All zero is an empty table. */
struct table {
	json_t *rows;
};

/* A cell that is NULL is shown as "-". */
void table_add(struct table *table, const char *const cells[], size_t count);

#define table_row(table, ...)                                  \
	table_add(table, (const char *const[]){ __VA_ARGS__ }, \
		  ARRAY_SIZE(((const char *const[]){ __VA_ARGS__ })))

/* The first row is the heading; with no other, nothing is printed. Frees it, and says whether it printed. */
bool table_print(struct table *table, bool after_another);
