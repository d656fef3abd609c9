/* A worker makes the calls that block. The library keeps the connection alive, and reconnects it. */
#include "module/nvme/discovery_log.h"

#include <stdlib.h>
#include <unistd.h>

#include "module/nvme/controller.h"
#include "reactor/runtime.h"

/* Admin commands get twice this, and a stop waits for one. */
#define COMMAND_TIMEOUT_MS 2500

static void handle_events(struct message *message)
{
	struct discovery_log *log = container_of(message, struct discovery_log, event_message);

	atomic_store(&log->has_events, false);
	log->changed(log);
}

/* On the library's thread, like the next. */
static void note_event(void *user, const struct heddle_event *event)
{
	struct discovery_log *log = user;

	if (event->type != HEDDLE_EVENT_PATH_DOWN && !atomic_exchange(&log->has_events, true))
		reactor_send(runtime_control(), &log->event_message, handle_events);
}

static void note_connected(void *user, const struct heddle_error *error)
{
	struct discovery_log *log = user;

	if (error)
		error_from_library(&log->error, error);
	sem_post(&log->connected);
}

static int connect_service(struct discovery_log *log)
{
	struct heddle_connect_options options = { .size = sizeof(options),
						  .on_event = note_event,
						  .event_user = log,
						  .io_timeout_ms = COMMAND_TIMEOUT_MS,
						  .loss_timeout_ms = HEDDLE_FOREVER };
	char uri[NVME_URI_SIZE];
	struct heddle_error cause;

	if (!log->context && nvme_context_get(&log->context, &log->error) < 0)
		return log->error.code;
	if (heddle_connect_start(log->context, nvme_transport_id_format_uri(uri, &log->id), &options,
				 note_connected, log, &log->handle, &cause) < 0)
		return error_from_library(&log->error, &cause);
	TEMP_FAILURE_RETRY(sem_wait(&log->connected));
	if (!atomic_load(&log->is_cancelled) && !log->error.code)
		return 0;
	heddle_disconnect(log->handle);
	log->handle = NULL;
	return log->error.code ? log->error.code : error_set(&log->error, -ECANCELED, "it is being stopped");
}

/* Returns 1 on failure, to be told from the library's own errors. */
static int add_entry(void *user, const struct heddle_discovery_entry *entry)
{
	struct discovery_log *log = user;
	struct discovery_entry found = { .type = entry->type, .requires_tls = entry->requires_tls };
	struct error ignored;

	if (nvme_transport_id_parse(&found.id, entry->transport, &ignored) < 0)
		return 0;
	if (log->count == DISCOVERY_MAX_ENTRIES)
		return error_set(&log->error, -E2BIG, "its log has over %d entries", DISCOVERY_MAX_ENTRIES) <
		       0;
	if ((log->count & (log->count - 1)) == 0) {
		struct discovery_entry *larger =
			reallocarray(log->entries, MAX(2 * log->count, 1), sizeof(*larger));

		if (!larger)
			return error_set_errno(&log->error, -ENOMEM, "cannot keep its log") < 0;
		log->entries = larger;
	}
	log->entries[log->count++] = found;
	return 0;
}

static void read_on_worker(struct work *work)
{
	struct discovery_log *log = container_of(work, struct discovery_log, work);
	struct heddle_error cause;

	log->error.code = 0;
	log->count = 0;
	if ((log->handle || connect_service(log) == 0) &&
	    heddle_controller_discover(log->handle, add_entry, log, &cause) < 0)
		error_from_library(&log->error, &cause);
}

static void close_on_worker(struct work *work)
{
	struct discovery_log *log = container_of(work, struct discovery_log, work);

	heddle_disconnect(log->handle);
	if (log->context)
		nvme_context_put();
	sem_destroy(&log->connected);
	free(log->entries);
}

static void worker_returned(struct work *work)
{
	struct discovery_log *log = container_of(work, struct discovery_log, work);

	log->done(log);
}

void discovery_log_init(struct discovery_log *log, const struct nvme_transport_id *id,
			discovery_log_fn *changed)
{
	*log = (struct discovery_log){ .id = *id, .changed = changed };
	sem_init(&log->connected, 0, 0);
}

void discovery_log_read(struct discovery_log *log, discovery_log_fn *done)
{
	log->done = done;
	work_submit(runtime_control(), &log->work, read_on_worker, worker_returned);
}

void discovery_log_close(struct discovery_log *log, discovery_log_fn *done)
{
	log->done = done;
	work_submit(runtime_control(), &log->work, close_on_worker, worker_returned);
}

void discovery_log_cancel(struct discovery_log *log)
{
	atomic_store(&log->is_cancelled, true);
	sem_post(&log->connected);
}
