/* The handlers that pass calls to a loaded module. For the control thread. */
#pragma once

#include <heddle/module.h>

#include "bdev/bdev.h"
#include "control/method.h"

#define MODULE_NAME_SIZE 64

/* One for a module's bdevs, and one for each other noun that its methods name. */
struct module_kind {
	struct kind kind;
	const char *noun; /* NULL for bdevs. */
	const struct module_method *deleter;
};

struct module_method {
	/* Each of these two is a list of one, as registry_add() takes them. */
	struct handler handlers[2];
	struct method descriptors[2];
	struct heddle_method declared;
	struct module_kind kind; /* In use only in the first method that needs it. */
	const char *module_name;
	uint64_t secrets; /* By the parameter's index. */
};

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of a built-in module. */
json_t *modules_describe(const struct bdev *bdev);

/* These fill in the functions that pass a call to the module. */
void module_kind_init(struct module_kind *kind, const char *noun);
void module_handler_init(struct module_method *method, const struct module_kind *kind);
