/* What the handlers of the stores' and the volumes' methods share. */
#pragma once

#include "control/call.h"
#include "module/lvol/operation.h"

/* Exactly one of the two must be given. */
int lvol_rpc_find_store(struct call *call, const char *uuid, const char *name, struct lvol_store **store);

enum lvol_clear_method lvol_rpc_clear_method(const char *word, enum lvol_clear_method fallback);

struct lvol_rpc {
	struct lvol_operation operation;
	struct lvol_store *store;
	/* May be NULL. It runs after a success, and ends the call. */
	void (*succeeded)(struct lvol_rpc *rpc);
	int code; /* What SPDK gives for a failure of the operation. 0 for the errno. */
	bool creates;
	bool deletes; /* Then the call is answered in time, whatever hangs. */
	struct call *call;
};

/* Takes a copy of `model`, and frees the operation's arrays. Returns CALL_ASYNC or -ENOMEM. */
int lvol_rpc_submit(struct call *call, const struct lvol_rpc *model);
