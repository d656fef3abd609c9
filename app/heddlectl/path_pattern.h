/* The paths that match a pattern. This stands in for glob(), which in glibc frees twice when memory runs out.
 */
#pragma once

/*
 * Calls `visit` in alphabetical order with each path below `root` that matches, until it returns other than
 * 0, and returns that or -ENOMEM. `pattern` begins with a slash, and its wildcards match a leading dot too.
 */
int path_pattern_for_each(const char *root, const char *pattern,
			  int (*visit)(const char *path, void *context), void *context);
