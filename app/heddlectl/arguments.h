/* A command line into a method's parameters, read as rpc.py reads it. */
#pragma once

#include "schema/schema.h"
#include "schema/words.h"

#define MAX_ARGUMENTS 128
#define MAX_SPELLINGS 12

/* A parameter as the command line has it: the members of an object stand by themselves. */
struct argument {
	const struct param *param;
	const struct param *group; /* The object that it is a member of, or NULL. */
	int position;		   /* Among the positional ones; -1 for a flag. */
};

struct spelling {
	char text[WORD_SIZE + 8];
	bool clears; /* It sets a boolean to false. */
};

/* Each returns the count. */
size_t arguments_list(const struct method *method, struct argument arguments[MAX_ARGUMENTS]);
size_t argument_spellings(const struct argument *argument, struct spelling spellings[MAX_SPELLINGS]);

/* "NQN" for a positional argument, and "--trtype" for a flag. */
const char *argument_label(const struct argument *argument, char label[WORD_SIZE + 8]);

/* `words` ends with NULL. Returns 0 with *params a new object, 1 for --help, or a negative errno. */
int arguments_parse(const struct method *method, char *const *words, json_t **params, struct error *error);
