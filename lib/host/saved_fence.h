/* A fence outlives its controller: the context keeps it for the others. All under the context's lock. */
#pragma once

#include "host/namespace.h"

/* Hands the fences of a closing controller to the context's other namespaces, present and future. */
void host_fences_save(struct heddle_controller *controller);

/* For a new namespace, before it can be written. */
void host_fences_inherit(struct heddle_namespace *ns);

/* Frees those that have ended by `now`. */
void host_fences_expire(struct heddle_context *context, uint64_t now);
