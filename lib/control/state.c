/* Changes wait while one batch is written, and then share the next sync. */
#include "control/state.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#include "control/journal.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"

struct save_request {
	struct list link;
	json_t *change; /* NULL asks for a rewrite. */
	done_fn *done;
	void *context;
};

static struct {
	struct journal *journal;
	char directory[PATH_MAX]; /* Never cleared: a worker that has hung may read it after the close. */
	bool is_saving;
	bool is_busy;
	bool is_in_doubt;
	struct list waiting;

	/* The worker's, while it is busy. */
	struct list writing;
	struct work work;
	int result;
	struct error error;
} state = { .waiting = LIST_INITIALIZER(state.waiting), .writing = LIST_INITIALIZER(state.writing) };

int state_open(const char *directory, const json_t **entries, struct error *error)
{
	int result = journal_open(directory, &state.journal, error);

	if (result < 0)
		return result;
	*entries = journal_entries(state.journal);
	if (realpath(directory, state.directory))
		return 0;
	state.directory[0] = '\0';
	return error_set_errno(error, -errno, "cannot resolve %s", directory);
}

void state_let_go(void)
{
	if (state.journal)
		journal_close(state.journal);
	state.journal = NULL;
	state.is_saving = false;
}

void state_close(void)
{
	/* A worker may still hang in a rewrite that an upgrade has given up on. */
	if (!state.is_busy)
		state_let_go();
}

const char *state_directory(void)
{
	return state.directory[0] ? state.directory : NULL;
}

bool state_is_in_doubt(void)
{
	return state.is_in_doubt;
}

void state_start_saving(void)
{
	state.is_saving = state.journal != NULL;
}

static void write_batch(struct work *work)
{
	json_t *changes = json_array();

	state.result = 0;
	list_for_each(struct save_request, request, &state.writing, link) {
		if (!request->change)
			state.result = state.result ?: journal_rewrite(state.journal, &state.error);
		else if (json_array_append(changes, request->change) < 0)
			state.result = error_set_errno(&state.error, -ENOMEM, "cannot save the state");
	}
	if (state.result == 0 && json_array_size(changes) > 0)
		state.result = journal_write(state.journal, changes, &state.error);
	json_decref(changes);
}

static void start_batch(void);

static void finish_batch(struct work *work)
{
	assert(state.is_busy && on_control_thread());
	state.is_in_doubt = state.journal && journal_is_in_doubt(state.journal);
	for (struct save_request *request; (request = list_pop(&state.writing, struct save_request, link));) {
		request->done(request->context, state.result < 0 ? &state.error : NULL);
		json_decref(request->change);
		free(request);
	}
	state.is_busy = false;
	start_batch();
}

static void start_batch(void)
{
	if (state.is_busy || list_is_empty(&state.waiting))
		return;
	state.is_busy = true;
	list_append_all(&state.writing, &state.waiting);
	work_submit(runtime_control(), &state.work, write_batch, finish_batch);
}

void state_save(json_t *change, done_fn *done, void *context)
{
	struct error error;

	assert(on_control_thread());
	if (!state.is_saving) {
		done(context, NULL);
		return;
	}

	struct save_request *request = malloc(sizeof(*request));

	if (!request) {
		error_format_errno(&error, -ENOMEM, "cannot save the state");
		done(context, &error);
		return;
	}
	*request = (struct save_request){ .change = json_incref(change), .done = done, .context = context };
	list_append(&state.waiting, &request->link);
	start_batch();
}

void state_rewrite(done_fn *done, void *context)
{
	state_save(NULL, done, context);
}
