/* What heddlectl says about itself, all from the descriptors. */
#pragma once

#include "schema/schema.h"

void help_print_overview(void);
void help_print_method(const struct method *method);

/* doc/rpc.md. */
void help_print_group(const char *group);
void help_print_reference(void);

/* The words that may follow: with no method, every name; otherwise its flags, or the choices of `last`. */
void help_print_completions(const struct method *method, const char *last);

/* The name that is nearest to a mistyped one, or NULL. */
const char *help_suggest(const char *typed);
