/* Tables for the terminal. Every cell is escaped, since hosts choose their own names. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

/* All zero is an empty table. */
struct table {
	json_t *rows;
};

/* A cell that is NULL is shown as "-". */
void table_add(struct table *table, const char *const cells[], size_t count);

/* The first row is the heading; with no other, nothing is printed. Frees it, and says whether it printed. */
bool table_print(struct table *table, bool after_another);
