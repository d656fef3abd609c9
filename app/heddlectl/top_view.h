/* What `top` shows: the rates between two reports of heddle_get_counters, as lines of plain ASCII. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#define TOP_MAX_WIDTH 512

/*
 * Calls `line` at most `height` times, with at most `width` characters; 0 is no limit. Names are shortened
 * and the least busy rows left out to fit.
 */
void top_view_draw(const json_t *before, const json_t *after, int width, int height,
		   void (*line)(int number, const char *text, bool is_heading));
