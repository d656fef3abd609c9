/*
 * Committing call->changes, which maps the key of each object to its new entry, or to null to remove it. The
 * changes are first saved in the state directory, and then applied to the objects in memory.
 */
#pragma once

#include "control/call.h"

/* Adds call->saved to the changes, and allocates all that commit_apply() will need. */
int commit_prepare(struct call *call);

/* A step for call_run_step(). Without a state directory it succeeds at once. */
int commit_save(struct call *call);

/* After the save. It cannot fail. */
void commit_apply(struct call *call);

/* Logs a failed save, and makes its errno the call's code: a full disk is not an invalid parameter. */
void commit_note_failure(struct call *call);

/* Frees the object that commit_prepare() has added, if any, and finishes the call. */
void commit_abort(struct call *call, int result);

/* The last step of a rollback. It aborts the call with call->rollback_cause, which caused the rollback. */
void commit_rollback_done(struct call *call, int result);

/*
 * In place of call_done(), for a restore that has added to call->saved what an earlier release left out. The
 * object is restored even if that cannot be saved, and the next start tries again.
 */
void commit_restored(struct call *call);
