/* The handlers that pass calls to a loaded module. For the control thread. */
#pragma once

#include <heddle/module.h>

#include "control/method.h"

#define MODULE_NAME_SIZE 64

/* One for a module's bdevs, and one for each other noun that its methods name. */
struct module_kind {
	struct object_kind kind;
	const char *noun; /* NULL for bdevs. */
	const struct module_method *deleter;
};

struct module_method {
	struct handler *handler; /* These two are entries of the module's lists. */
	struct method *descriptor;
	struct heddle_method declared;
	struct module_kind kind; /* In use only in the first method that needs it. */
	const char *module_name;
	uint64_t secrets; /* By the parameter's index. */
};

/* These fill in the functions that pass a call to the module. */
void module_kind_init(struct module_kind *kind, const char *noun);
void module_handler_init(struct module_method *method, const struct module_kind *kind);
