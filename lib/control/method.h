/*
 * What a family of methods is written against. All of it runs on the control thread.
 *
 * The configuration is a set of objects, each kept as the call that makes it. A family says which object a
 * call is about (struct kind) and what the call does to it (struct handler). Saving, undoing, restoring,
 * retrying, framework_get_config and the order of concurrent calls all follow from that.
 */
#pragma once

#include <errno.h>

#include "control/lock.h"
#include "rpc/server.h"
#include "schema/schema.h"

#define KEY_SIZE 1024

/* The order in which objects are restored and shown. */
enum stage {
	STAGE_SETTING,
	STAGE_KEY,
	STAGE_BDEV,
	STAGE_BDEV_SETTING,
	STAGE_TRANSPORT,
	STAGE_REFERRAL,
	STAGE_SUBSYSTEM,
	STAGE_HOST,
	STAGE_NAMESPACE,
	STAGE_VISIBILITY,
	STAGE_LISTENER,
	STAGES,
};

struct bdev;
struct call;

/* Returns 0, or a negative errno with call->error set. Where it says so, CALL_ASYNC: call_done() follows. */
typedef int call_fn(struct call *call);

#define CALL_ASYNC 1

/* From a `check`: the call succeeds with nothing done. */
#define CALL_NO_CHANGE 2

/* For a kind whose objects create several bdevs. A function that returns false leaves `key` as it is. */
struct bdev_provider {
	/* The registered bdevs of the object with these parameters. `previous` is NULL for the first. */
	struct bdev *(*next_bdev)(const json_t *saved, const struct bdev *previous);
	/* If the bdev is one of this kind, gives the root of its owner's key. */
	bool (*key_of_bdev)(const struct bdev *bdev, char key[KEY_SIZE]);
	/* The same for a bdev that is not registered, if a saved object would give this name to one. */
	bool (*key_of_missing)(const char *bdev_name, char key[KEY_SIZE]);
};

struct kind {
	const char *section; /* Of framework_get_config. */
	enum stage stage;
	/*
	 * Names the object with call_set_key(), from the parameters of any method of this kind. It may fill
	 * in call->params. After a creation it runs again, on what `run` has filled in.
	 */
	call_fn *identify;
	/* Ends what call->saved describes, to delete it or to undo it. It may be gone already. CALL_ASYNC. */
	call_fn *destroy;
	/*
	 * The parameter that names the bdevs that it requires: a string, or an array of strings. The object
	 * is restored after those bdevs, and is deleted with any of them.
	 */
	const json_t *(*bases)(const json_t *params);
	bool claims_bases;
	bool waits_for_bases; /* A base may be missing at the creation. Then `run` sets call->lacks_base. */
	const struct bdev_provider
		*provider; /* NULL if it creates no bdev, or the one in its key "bdev\tNAME". */
	/* Creations of all kinds that name the same lock go one at a time. */
	const char *shared_lock;
	/* A key may name objects below one that is none itself. Deleting that key deletes them all. */
	bool has_no_parent;
};

enum effect {
	EFFECT_NONE,   /* run. */
	EFFECT_CREATE, /* check, run, save; and destroy if it cannot be saved. */
	EFFECT_SET,    /* check, save, run. call->saved is the parameters, over those of earlier calls. */
	EFFECT_CHANGE, /* check, save, run. The object exists, and `check` edits call->saved. */
	EFFECT_DELETE, /* check, save, destroy. Its children and dependents are deleted too. */
};

struct handler {
	const char *method;
	enum effect effect;
	const struct kind *kind;
	/* Changes nothing. After it, a `run` that follows the save should not fail. */
	call_fn *check;
	/* It also restores, without `check`. It is left out while the object is pending. CALL_ASYNC. */
	call_fn *run;
	/* In place of `run` under --check, where nothing outside the process may be touched. CALL_ASYNC. */
	call_fn *dry_run;
	bool may_be_absent; /* Deleting what is not there succeeds. */

	/* What SPDK's clients expect of a failure. Without a code: the errno, and its text. */
	int code;
	const char *phrase;
};

#define FAILS_AS_INVALID .code = RPC_INVALID_PARAMS, .phrase = "Invalid parameters"
#define FAILS_AS_INTERNAL .code = RPC_INTERNAL_ERROR, .phrase = "Internal error"

struct call {
	json_t *params;	      /* Checked against the descriptor. */
	json_t *saved;	      /* The parameters of the call that makes the object, as they will be saved. */
	const json_t *parent; /* The same of the object above it, or NULL. */
	bool exists;	      /* The object was there before this call. */
	bool is_restoring;
	json_t *result; /* NULL for `true`. Failed allocations in jansson are noticed without the handler. */
	struct error error;
	bool lacks_base; /* From a creation: it has done nothing, and is to run again when its bases exist. */
	json_t *claimed; /* From a creation: the names of the bdevs that it has claimed beyond its kind's
			    bases. */

	/* For a handler that answers later. `cancel` ends a long wait when the daemon stops. */
	void *context;
	struct timer timer;
	uint64_t deadline;
	void (*cancel)(struct call *call);

	/* The rest is not for handlers. */
	struct list link;
	const struct method *method;
	const struct handler *handler;
	char key[KEY_SIZE];
	struct lock_set locks;
	json_t *changes;
	struct dependencies *dependencies; /* Of the entry that is being saved. */
	bool has_new_object;
	bool lacks_result;
	struct error first_error;
	unsigned int allocation_failures; /* jansson's count, when this pass or the call began. */
	uint64_t last_pass;		  /* The last pass of the control thread that worked on the call. */
	bool is_out_of_memory;
	int code; /* In place of the handler's. */
	const char *phrase;
	void (*next_step)(struct call *call, int result);
	void (*finished)(struct call *call, int result);
	void *origin;
};

/*
 * A key is pairs of a noun and a name, all separated by tabs: "subsystem\tNQN\thost\tNQN". Without its last
 * pair it is the parent's key. Keys are part of the state's format. Calls whose keys begin with the same pair
 * go one at a time.
 */
int call_set_key(struct call *call, const char *format, ...) PRINTF_LIKE(2);

/* A done_fn whose context is the call. */
void call_done(void *context, const struct error *error);

/* For the result of a function that was given call_done(). */
static inline int call_async(int result)
{
	return result < 0 ? result : CALL_ASYNC;
}

/* Takes over `result`, and returns 0. */
int call_return(struct call *call, json_t *result);

/* The saved parameters of an object, pending or not; or NULL. */
const json_t *object_saved_params(const char *key);

/* Adds a family. Both lists end with an empty entry. With `methods` NULL, the descriptors are built in. */
int registry_add(const struct handler *handlers, const struct method *methods, struct error *error);
