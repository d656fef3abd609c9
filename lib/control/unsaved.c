/* The objects go by a call of their own, so they are locked and saved as in any other deletion. */
#include "control/unsaved.h"

#include <stdlib.h>

#include "bdev/bdev.h"
#include "control/call.h"
#include "control/cascade.h"
#include "control/transaction.h"
#include "reactor/runtime.h"
#include "util/text.h"

struct deletion {
	char name[BDEV_NAME_SIZE];
	bool is_registered;
	done_fn *done;
	void *context;
	struct task task;
};

static void finish(struct deletion *deletion, const struct error *error)
{
	struct bdev *bdev = deletion->is_registered && !error ? bdev_find(deletion->name) : NULL;

	if (bdev)
		bdev_delete(bdev, deletion->done, deletion->context);
	else
		deletion->done(deletion->context, error);
	free(deletion);
}

static void users_deleted(struct call *call, int result)
{
	finish(call->finished_context, result < 0 ? &call->error : NULL);
}

static int make_key(struct call *call)
{
	return call_set_key(call, UNSAVED_BDEV_KEY "%s",
			    ((const struct deletion *)call->finished_context)->name);
}

static void start(struct task *task)
{
	static const struct object_kind kind = { .section = "bdev",
						 .stage = STAGE_BDEV,
						 .make_key = make_key };
	static const struct handler handler = { .effect = EFFECT_DELETE,
						.kind = &kind,
						.may_be_absent = true };
	static const struct method method = { .name = "the deletion of a bdev" };
	struct deletion *deletion = container_of(task, struct deletion, task);
	const struct bdev *bdev = bdev_find(deletion->name);
	struct error error;

	if (bdev && !deletion->is_registered) {
		finish(deletion, NULL);
		return;
	}

	struct call *call = call_new(&(struct registration){ &method, &handler }, users_deleted, deletion);

	if (call) {
		transaction_start(call);
	} else {
		error_format_errno(&error, -ENOMEM, "bdev '%s'", deletion->name);
		finish(deletion, &error);
	}
}

int unsaved_bdev_delete(const char *name, bool is_registered, done_fn *done, void *context,
			struct error *error)
{
	struct deletion *deletion = malloc(sizeof(*deletion));

	if (!deletion)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	*deletion = (struct deletion){
		.is_registered = is_registered, .done = done, .context = context, .task.run = start
	};
	text_copy(deletion->name, sizeof(deletion->name), name);
	reactor_defer(runtime_control(), &deletion->task);
	return 0;
}
