/* The table of methods: for each, its descriptor and its handler. */
#pragma once

#include "control/method.h"

struct registration {
	const struct method *method;
	const struct handler *handler;
};

/* Both lists end with an empty entry. With `methods` NULL, the descriptors are the built-in ones. */
int registry_add(const struct handler *handlers, const struct method *methods, struct error *error);

/* Ends with an empty entry. */
const struct registration *registry_all(void);
void registry_clear(void);

/* NULL, with `error` set, if there is no such method. */
const struct registration *registry_find(const char *name, struct error *error);
