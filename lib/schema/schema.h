/* Finding descriptors, and checking and reading parameters by them. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "schema/method.h"
#include "util/error.h"

/* The built-in methods, in groups. */
struct method_group {
	const char *title;
	const struct method *methods; /* Ends with an empty entry. */
};

/* Ends with an empty entry. */
extern const struct method_group schema_groups[];

/* By its name or its old name; NULL if there is none. */
const struct method *schema_find(const char *name);
const struct method *schema_find_in(const struct method *methods, const char *name);
const struct param *schema_find_param(const struct param *params, const char *name);

bool method_has_name(const struct method *method, const char *name);

static inline bool method_allows(const struct method *method, enum method_phase phase)
{
	return (method->phases ? method->phases : PHASE_RUNTIME) & phase;
}

/*
 * Checks `params`, which may be NULL, and makes *checked a new object in the one form that handlers and the
 * saved state see: the descriptor's order, each choice in its own letter case, ports as strings, no nulls.
 * Fails with -EINVAL, -ENOTSUP for what cannot be honoured, or -ENOMEM.
 */
int schema_validate(const struct method *method, const json_t *params, json_t **checked, struct error *error);

/* The same, but no unknown parameter is ignored: a saved one is a later release's, and may matter. */
int schema_validate_saved(const struct method *method, const json_t *params, json_t **checked,
			  struct error *error);

/*
 * These read a checked parameter of `method`, or a member of one. If it is absent, or `params` is NULL, they
 * give the descriptor's default. test/e2e/test_handlers.py checks the names.
 */
const char *method_string(const struct method *method, const json_t *params, const char *name);
int64_t method_number(const struct method *method, const json_t *params, const char *name);
bool method_boolean(const struct method *method, const json_t *params, const char *name);

#define PARAM_HELP_SIZE 512

/* The parameter's help and its default, which may be in `text`. NULL if it has neither. */
const char *param_help(const struct param *param, char text[PARAM_HELP_SIZE]);

/* These read a member of any object, and know no descriptor. A string that is absent is NULL. */
const char *param_string(const json_t *params, const char *name);
int64_t param_number(const json_t *params, const char *name, int64_t fallback);
bool param_boolean(const json_t *params, const char *name, bool fallback);

#define SCHEMA_LIST_SIZE 128

/* Joins a list of choices with commas, each once. Fails if it is empty; an absent one leaves `text` alone. */
int param_join(const json_t *params, const char *name, char text[SCHEMA_LIST_SIZE], struct error *error);
