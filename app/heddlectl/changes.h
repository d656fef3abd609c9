/* The calls that turn one set of objects into another. Nothing here changes the target. */
#pragma once

#include "nvme/nqn.h"
#include "objects.h"

#define CHANGES_TEXT_SIZE 2048
#define DISCOVERY_KEY "subsystem\t" NVME_DISCOVERY_NQN

struct changes {
	/* The caller sets these. */
	json_t *live;	  /* The target's objects. */
	json_t *changers; /* From objects_fetch(). */
	json_t *wanted;
	bool prunes;
	bool has_state; /* The target can save a change for its next start. */
	bool is_undo;	/* What is removed has just been made, so it has nobody's data. */

	json_t *problems; /* An array of texts. With any, the steps must not run. */
	json_t *steps;	  /* An array of {action, key, object, detail, calls: [{method, params}]}. */
	json_t *kept;	  /* An array of the names of the objects that only `prunes` would remove. */

	/* For changes*.c. */
	json_t *going;	 /* {key: why}, of what is removed or replaced. */
	json_t *updates; /* {key: calls}, of what changes in place. */
};

void changes_init(struct changes *changes, const json_t *fetched);
void changes_free(struct changes *changes);

/* Sets `wanted` from a file's entries, and notes their problems. */
int changes_read_file(struct changes *changes, struct client *client, const json_t *entries,
		      struct error *error);

/* Sets `steps` and `kept`. */
void changes_plan(struct changes *changes);

/* After that: notes what would make a step fail. */
void changes_check(struct changes *changes);

/* For changes*.c. */

void changes_add_problem(struct changes *changes, const json_t *object, const char *format, ...)
	PRINTF_LIKE(3);

/* Whether the daemon finds this parameter out by itself, and saves it. */
bool changes_is_found(const json_t *object, const char *name);

/* A new object with the parameters that count, a namespace's among them. */
json_t *changes_values_of(const json_t *object);

/* A new object {name: the wanted value, or null} of the parameters that differ. */
json_t *changes_find_differences(const json_t *live, const json_t *wanted);

/* Whether they differ, and in `text`, how. */
bool changes_compare(const json_t *live, const json_t *wanted, char text[CHANGES_TEXT_SIZE]);

/* A new array of the calls that make the change in place, or NULL if there are none. */
json_t *changes_update(const struct changes *changes, const json_t *live, const json_t *wanted);

/* The same for a transport's options, from the next start on. */
json_t *changes_update_transport(const json_t *live, const json_t *wanted);

/* Whether it is a setting that has only defaults, which is the same as not having it. */
bool changes_is_idle(const json_t *object);

/* Appends the calls that remove it. Returns false if it has none. */
bool changes_remove(const json_t *live, json_t *calls);

/* Appends the call that creates it, in the place of `live`, which may be NULL. */
void changes_create(const json_t *live, const json_t *wanted, json_t *calls);
