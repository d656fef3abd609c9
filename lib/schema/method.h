/* One descriptor per RPC method. It drives validation, help, heddlectl's arguments and the reference page. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define SCHEMA_DEFAULT_SOCKET "/var/tmp/spdk.sock"

enum param_type {
	TYPE_STRING, /* Printable UTF-8. */
	TYPE_BOOLEAN,
	TYPE_INTEGER,
	TYPE_OBJECT,
	TYPE_STRINGS,
	TYPE_OBJECTS,
};

enum param_trait {
	REQUIRED = 1 << 0,
	NO_EFFECT = 1 << 1,    /* One of SPDK's tuning hints: accepted, saved, and otherwise unused. */
	NUMBER_TOO = 1 << 2,   /* A string that may be given as a number: a port. */
	BOOLEAN_TOO = 1 << 11, /* A number that an older SPDK took as a boolean. */

	/* How rpc.py reads a command line. */
	CLI_SWITCH = 1 << 3,	   /* A boolean that is sent also when its flag is absent. */
	CLI_MEBIBYTES = 1 << 4,	   /* A count of blocks, typed as MiB. */
	CLI_DISCOVERY = 1 << 5,	   /* "discovery" stands for the discovery NQN. */
	CLI_ALL = 1 << 6,	   /* In a list, "all" stands for every choice. */
	CLI_MEMBER_LIST = 1 << 7,  /* An object of booleans, typed as the list of those that are true. */
	CLI_SIZE = 1 << 8,	   /* Bytes, which may be typed with a unit, as 20G. */
	CLI_REST = 1 << 9,	   /* The last positional one: a list of all the remaining words. */
	CLI_SPACED_LIST = 1 << 10, /* Spaces separate its strings, as commas do in the others. */
};

struct param {
	const char *name;
	const char *old_name;
	enum param_type type;
	unsigned int traits;
	/*
	 * heddlectl's flags besides --the-name, separated by spaces. After "!", a flag sets a boolean to
	 * false. The members of an object are flags of the method itself.
	 */
	const char *flags;
	const char *help;
	int64_t minimum;
	int64_t maximum;	     /* Of an integer; or of a string's length in bytes, unless 0. */
	const char *choices;	     /* Separated by spaces, and matched in any letter case. */
	const struct param *members; /* Of an object. Ends with an empty entry; NULL allows any. */

	bool is_secret; /* Its value stays out of the log. */

	/* Why it cannot be honoured. Then only false, 0 and the words in `harmless` pass. */
	const char *refusal;
	const char *harmless;

	/* Set with the DEFAULT_ macros. A default is never filled in, and so never saved. */
	bool has_default;
	bool zero_is_default;
	int64_t default_value; /* Of an integer or a boolean. */
	const char *default_string;
};

enum method_phase {
	PHASE_STARTUP = 1 << 0, /* Before framework_start_init. */
	PHASE_RUNTIME = 1 << 1,
	PHASE_ANY = PHASE_STARTUP | PHASE_RUNTIME,
};

struct method {
	const char *name;
	const char *old_name;
	const char *help;
	const char *result;	    /* For the reference. NULL if it is `true`. */
	const char *positionals;    /* heddlectl's, as names of parameters separated by spaces. */
	const struct param *params; /* NULL, or ends with an empty entry. */
	enum method_phase phases;   /* 0 for PHASE_RUNTIME. */
	bool no_effect;
	bool ignores_unknown; /* As SPDK's does, at the top level. A near miss is still refused. */
};

/* Each takes a name, flags and help, then any other fields of struct param. */
#define PARAM(type_, name_, flags_, ...)                                           \
	{                                                                          \
		.type = type_, .name = name_, .flags = flags_, .help = __VA_ARGS__ \
	}
#define PARAM_STRING(...) PARAM(TYPE_STRING, __VA_ARGS__)
#define PARAM_STRINGS(...) PARAM(TYPE_STRINGS, __VA_ARGS__)
#define PARAM_BOOLEAN(...) PARAM(TYPE_BOOLEAN, __VA_ARGS__)
#define PARAM_OBJECT(...) PARAM(TYPE_OBJECT, __VA_ARGS__)
#define PARAM_OBJECTS(...) PARAM(TYPE_OBJECTS, __VA_ARGS__)
#define PARAM_INTEGER(...) PARAM(TYPE_INTEGER, __VA_ARGS__)
#define PARAM_U8(...) PARAM_INTEGER(__VA_ARGS__, .maximum = UINT8_MAX)
#define PARAM_U16(...) PARAM_INTEGER(__VA_ARGS__, .maximum = UINT16_MAX)
#define PARAM_U32(...) PARAM_INTEGER(__VA_ARGS__, .maximum = UINT32_MAX)
#define PARAM_U64(...) PARAM_INTEGER(__VA_ARGS__, .maximum = INT64_MAX)
#define PARAM_SIZE(...) PARAM_U64(__VA_ARGS__, .traits = CLI_SIZE)
#define PARAM_REQUIRED_SIZE(...) PARAM_U64(__VA_ARGS__, .traits = CLI_SIZE | REQUIRED)
#define PARAM_I32(...) PARAM_INTEGER(__VA_ARGS__, .minimum = INT32_MIN, .maximum = INT32_MAX)

/* Fields for those macros. The help gets its "Default: ..." from them. Without one: 0, false or NULL. */
#define DEFAULT_VALUE(value) .has_default = true, .default_value = (value)
#define DEFAULT_ALSO_FOR_ZERO(value) DEFAULT_VALUE(value), .zero_is_default = true
#define DEFAULT_STRING(text) .has_default = true, .default_string = (text)

/* Tuning hints, which need no help of their own. */
#define HINT_NUMBER(name, flags, ...)                                                              \
	PARAM_INTEGER(name, flags, NULL, .traits = NO_EFFECT, .minimum = -1, .maximum = INT64_MAX, \
		      __VA_ARGS__)
#define HINT_BOOLEAN(name, flags) PARAM_BOOLEAN(name, flags, NULL, .traits = NO_EFFECT)
#define HINT_SWITCH(name, flags) PARAM_BOOLEAN(name, flags, NULL, .traits = NO_EFFECT | CLI_SWITCH)
#define HINT_STRING(name, flags) PARAM_STRING(name, flags, NULL, .traits = NO_EFFECT)

/* A list with its empty last entry. */
#define PARAMS(...) ((const struct param[]){ __VA_ARGS__, { 0 } })

#define params_for_each(each, params) for (const struct param *each = params; each && each->name; each++)
