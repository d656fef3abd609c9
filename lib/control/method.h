/*
 * How a method is described to the control plane. All of it runs on the control thread.
 *
 * The configuration is a set of objects, each saved as the call that creates it. A struct object_kind says
 * which object a call is about, and a struct handler says what the call does to it. Saving, rolling back,
 * restoring, framework_get_config and the order of concurrent calls all follow from those two.
 */
#pragma once

#include <errno.h>

#include "rpc/server.h"
#include "schema/schema.h"

#define KEY_SIZE 1024

/* The order in which objects are restored and shown. */
enum stage {
	STAGE_SETTING,
	STAGE_KEY,
	STAGE_QOS,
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
struct bdev_module;
struct call;
struct object;

/* Returns 0, or a negative errno with call->error set. After CALL_ASYNC, call_done() brings the result. */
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

struct object_kind {
	const char *section; /* Of framework_get_config. */
	enum stage stage;
	/*
	 * Names the object with call_set_key(), from the parameters of any method of this kind. It may fill
	 * in call->params. After a creation it runs again, on what `run` has filled in.
	 */
	call_fn *make_key;
	/* Deletes what call->saved describes, if it is still there. Also for a rollback. May be async. */
	call_fn *destroy;
	/*
	 * The parameter that names the bdevs that it requires: a string, or an array of strings. The object
	 * is restored after those bdevs, and is deleted with any of them.
	 */
	const json_t *(*bases)(const json_t *params);
	bool claims_bases;    /* It needs its bases for itself alone. */
	bool waits_for_bases; /* A base may be missing at the creation. Then `run` sets call->lacks_base. */
	const struct bdev_module *module; /* If set, a bdev of another module is not this kind's. */
	/* NULL if it creates no bdev, or only the one in its key "bdev\tNAME". */
	const struct bdev_provider *provider;
	/* NULL, or heddle_accept_disk for a bdev with a "filename". As a call_fn. */
	int (*accept)(struct call *call, const struct object *object);
	/* Optional. Fails with the cause if an active object holds back the bdev of this name. */
	int (*explain_missing)(const char *bdev_name, struct error *error);
	/* Creations of all kinds that name the same lock go one at a time. */
	const char *shared_lock;
	bool holds_data; /* Deleting it destroys data, so `heddlectl apply` never does. */
	/* The parent's key names no object, as with a controller's paths. Deleting it deletes them all. */
	bool has_no_parent;
};

enum effect {
	EFFECT_NONE,   /* run. */
	EFFECT_CREATE, /* check, run, save; and destroy if it cannot be saved. */
	EFFECT_SET,    /* check, save, run. call->saved merges the parameters into earlier ones. */
	EFFECT_CHANGE, /* check, save, run. The object exists, and `check` edits call->saved. */
	EFFECT_DELETE, /* check, save, destroy. Its children and dependents are deleted too. */
};

struct handler {
	const char *method;
	enum effect effect;
	const struct object_kind *kind;
	/* It may edit call->saved, but nothing live. It must catch what would fail a `run` after the save. */
	call_fn *check;
	/* Also restores the object, without `check`. Not for updates of inactive objects. May be async. */
	call_fn *run;
	/* Runs instead of `run` under --check, and touches nothing outside the process. May be async. */
	call_fn *dry_run;
	bool may_be_absent;  /* Deleting what is not there succeeds. */
	bool not_over_http;  /* It gives more than control of the target, as by running a program. */
	bool awaits_examine; /* A creation answers once what its bdevs hold has been found. */
	const void *context; /* For a handler that serves several methods. */

	/* What SPDK's clients expect of a failure. Without a code: the errno, and its text. */
	int code;
	const char *spdk_message;
};

#define FAILS_AS_INVALID .code = RPC_INVALID_PARAMS, .spdk_message = "Invalid parameters"
#define FAILS_AS_INTERNAL .code = RPC_INTERNAL_ERROR, .spdk_message = "Internal error"
