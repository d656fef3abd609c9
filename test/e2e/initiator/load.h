/* Verified I/O on a thread and a queue of its own, for tests that do something to the target meanwhile. */
#pragma once

#include <heddle/heddle.h>
#include <jansson.h>

/* Each of `depth` slots writes its own `size` bytes, from `offset` on, reads them back, and starts again. */
struct load_settings {
	struct heddle_controller *controller;
	struct heddle_namespace *ns;
	uint64_t offset;
	uint32_t size;
	uint32_t depth;
	/* If not 0, it also adds 1 to the number in block 0 this often, by Compare and Write, and then ends.
	 */
	uint64_t increments;
};

struct load *load_start(const struct load_settings *settings, struct heddle_error *error);
json_t *load_report(struct load *load);

/* Returns the last report, and frees the load. */
json_t *load_stop(struct load *load);
