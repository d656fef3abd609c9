/* The room that image files have. */
#pragma once

#include <jansson.h>

/*
 * `space` is from heddle_get_space. Returns a new array of {file_system, size, free, unallocated, bdevs}, in
 * which `unallocated` is what the holes of its images would take.
 */
json_t *space_by_file_system(const json_t *space);
