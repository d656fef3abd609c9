/* Each column is as wide as its widest cell. */
#include "table.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "util/macros.h"
#include "util/text.h"

#define MAX_COLUMNS 16
#define CELL_SIZE 4096
#define GAP 2

void table_add(struct table *table, const char *const cells[], size_t count)
{
	json_t *row = json_array();
	char escaped[CELL_SIZE];

	for (size_t i = 0; i < MIN(count, MAX_COLUMNS); i++) {
		text_escape(escaped, sizeof(escaped), cells[i] ? cells[i] : "-");
		json_array_append_new(row, json_string(escaped));
	}
	if (!table->rows)
		table->rows = json_array();
	json_array_append_new(table->rows, row);
}

/* In columns of a terminal. A cell is shorter than CELL_SIZE. */
static int width_of(const json_t *cell)
{
	wchar_t text[CELL_SIZE];
	ssize_t length = (ssize_t)mbstowcs(text, json_string_value(cell), CELL_SIZE);
	int width = 0;

	for (ssize_t i = 0; i < length; i++)
		width += abs(wcwidth(text[i])); /* -1 for a character that is newer than the C library. */
	return width;
}

bool table_print(struct table *table, bool after_another)
{
	bool has_rows = json_array_size(table->rows) > 1;
	int widths[MAX_COLUMNS] = { 0 };
	size_t i, column;
	json_t *row, *cell;

	setlocale(LC_CTYPE, "C.UTF-8"); /* The cells are UTF-8, whatever the user's locale. */
	json_array_foreach(table->rows, i, row) {
		json_array_foreach(row, column, cell)
			widths[column] = MAX(widths[column], width_of(cell));
	}
	if (has_rows && after_another)
		putchar('\n');
	for (i = 0; has_rows && (row = json_array_get(table->rows, i)); i++) {
		json_array_foreach(row, column, cell) {
			bool is_last = column + 1 == json_array_size(row);

			printf("%s%*s", json_string_value(cell),
			       is_last ? 0 : widths[column] - width_of(cell) + GAP, "");
		}
		putchar('\n');
	}
	json_decref(table->rows);
	table->rows = NULL;
	return has_rows;
}
