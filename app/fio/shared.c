/* Counts the users of the process's context and controllers, and keeps what need be read only once. */
#include "shared.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "schema/config.h"
#include "schema/json_memory.h"
#include "util/library_error.h"
#include "util/list.h"

struct entry {
	struct list link;
	struct attachment attachment;
	struct heddle_controller *controller;
	unsigned int users;
	bool surveyed;
	int survey_result;
	struct error survey_error;
	struct namespace_size *sizes;
	size_t size_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list entries = LIST_INITIALIZER(entries);
static struct heddle_context *process_context;
static unsigned int context_users;
static json_t *configs; /* The calls of each file, by its path. */

/* A job file may mix threads and processes. A child must leave what the parent's threads use alone. */
static void forget_parent(void)
{
	pthread_mutex_init(&lock, NULL);
	list_init(&entries);
	process_context = NULL;
	context_users = 0;
}

static __attribute__((constructor)) void prepare_process(void)
{
	json_memory_watch();
	pthread_atfork(NULL, NULL, forget_parent);
}

static int hold_context(struct error *error)
{
	/* The regions hold nothing but the load's own buffers. */
	const struct heddle_context_options trusting = { sizeof(trusting), HEDDLE_CONTEXT_TRUST_TARGETS };
	struct heddle_error cause;

	if (!context_users && heddle_context_create(&trusting, &process_context, &cause))
		return error_from_library(error, &cause);
	context_users++;
	return 0;
}

static void release_context(void)
{
	if (--context_users == 0)
		heddle_context_destroy(process_context);
}

/* It holds the context. */
struct connect_call {
	struct blocking_call call;
	struct attachment attachment;
	struct heddle_context *context;
	struct heddle_controller *controller;
};

static int run_connect(struct blocking_call *call, struct error *error)
{
	struct connect_call *self = container_of(call, struct connect_call, call);

	return attachment_connect(&self->attachment, self->context, &self->controller, error);
}

static void discard_connect(struct blocking_call *call)
{
	struct connect_call *self = container_of(call, struct connect_call, call);

	heddle_disconnect(self->controller);
	shared_context_put();
	free(self);
}

static int connect_entry(const struct thread_data *td, struct entry *entry, struct error *error)
{
	struct connect_call *self = calloc(1, sizeof(*self));

	if (!self)
		return error_set_errno(error, -ENOMEM, "cannot connect");
	self->call = (struct blocking_call){ .run = run_connect, .discard = discard_connect };
	self->attachment = entry->attachment;
	self->context = process_context;
	context_users++;
	if (!blocking_call_run(&self->call, td, error))
		return error->code;
	release_context();

	int result = self->call.result;

	entry->controller = self->controller;
	free(self);
	return result;
}

static int hold_controller(const struct thread_data *td, struct entry *entry, struct error *error)
{
	if (!entry->users && connect_entry(td, entry, error))
		return error->code;
	entry->users++;
	return 0;
}

static void release_controller(struct entry *entry)
{
	if (--entry->users)
		return;
	heddle_disconnect(entry->controller);
	entry->controller = NULL;
}

static struct entry *entry_for(const struct attachment *attachment)
{
	list_for_each(struct entry, entry, &entries, link) {
		if (attachment_equal(&entry->attachment, attachment))
			return entry;
	}

	struct entry *entry = calloc(1, sizeof(*entry));

	if (entry) {
		entry->attachment = *attachment;
		list_append(&entries, &entry->link);
	}
	return entry;
}

int shared_context_get(struct heddle_context **context, struct error *error)
{
	pthread_mutex_lock(&lock);

	int result = hold_context(error);

	*context = result ? NULL : process_context;
	pthread_mutex_unlock(&lock);
	return result;
}

void shared_context_put(void)
{
	pthread_mutex_lock(&lock);
	release_context();
	pthread_mutex_unlock(&lock);
}

int shared_controller_get(const struct thread_data *td, const struct attachment *attachment,
			  struct heddle_controller **controller, struct error *error)
{
	pthread_mutex_lock(&lock);

	struct entry *entry = entry_for(attachment);
	int result =
		entry ? hold_controller(td, entry, error) : error_set_errno(error, -ENOMEM, "cannot connect");

	if (!result)
		*controller = entry->controller;
	pthread_mutex_unlock(&lock);
	return result;
}

void shared_controller_put(struct heddle_controller *controller)
{
	pthread_mutex_lock(&lock);
	list_for_each(struct entry, entry, &entries, link) {
		if (entry->controller == controller)
			release_controller(entry);
	}
	pthread_mutex_unlock(&lock);
}

/* It holds the controller and the context. */
struct queue_call {
	struct blocking_call call;
	struct heddle_controller *controller;
	struct heddle_queue_options options;
	struct heddle_queue *queue;
};

static int run_queue_create(struct blocking_call *call, struct error *error)
{
	struct queue_call *self = container_of(call, struct queue_call, call);
	struct heddle_error cause;

	if (heddle_queue_create(self->controller, &self->options, &self->queue, &cause))
		return error_from_library(error, &cause);
	return 0;
}

static void discard_queue(struct blocking_call *call)
{
	struct queue_call *self = container_of(call, struct queue_call, call);

	heddle_queue_destroy(self->queue);
	shared_controller_put(self->controller);
	shared_context_put();
	free(self);
}

int shared_queue_create(const struct thread_data *td, struct heddle_controller *controller, uint32_t depth,
			struct heddle_queue **queue, struct error *error)
{
	struct queue_call *self = malloc(sizeof(*self));

	if (!self)
		return error_set_errno(error, -ENOMEM, "cannot make a queue");
	*self = (struct queue_call){ .call = { .run = run_queue_create, .discard = discard_queue },
				     .controller = controller,
				     .options = { .size = sizeof(self->options), .depth = depth } };
	pthread_mutex_lock(&lock);
	context_users++;
	list_for_each(struct entry, entry, &entries, link)
		entry->users += entry->controller == controller;
	pthread_mutex_unlock(&lock);
	if (!blocking_call_run(&self->call, td, error))
		return error->code;

	int result = self->call.result;

	*queue = self->queue;
	self->queue = NULL;
	discard_queue(&self->call);
	return result;
}

static int list_namespaces(struct entry *entry, struct error *error)
{
	for (struct heddle_namespace *ns = NULL; (ns = heddle_namespace_next(entry->controller, ns));) {
		struct namespace_size *sizes =
			reallocarray(entry->sizes, entry->size_count + 1, sizeof(*sizes));
		struct heddle_namespace_info info = { .size = sizeof(info) };

		if (!sizes)
			return error_set_errno(error, -ENOMEM, "cannot list the namespaces");
		heddle_namespace_get_info(ns, &info);
		entry->sizes = sizes;
		entry->sizes[entry->size_count++] =
			(struct namespace_size){ info.id, info.block_size, info.capacity,
						 info.metadata_size > 0 };
	}
	return 0;
}

static int survey(const struct thread_data *td, struct entry *entry, struct error *error)
{
	int result = hold_context(error);

	if (result)
		return result;
	result = hold_controller(td, entry, error);
	if (!result) {
		result = list_namespaces(entry, error);
		release_controller(entry);
	}
	release_context();
	return result;
}

int shared_survey(const struct thread_data *td, const struct attachment *attachment,
		  const struct namespace_size **sizes, size_t *count, struct error *error)
{
	pthread_mutex_lock(&lock);

	struct entry *entry = entry_for(attachment);
	int result = entry ? 0 : error_set_errno(error, -ENOMEM, "cannot connect");

	if (entry && !entry->surveyed) {
		entry->survey_result = survey(td, entry, &entry->survey_error);
		/* Another job may still want the answer. */
		entry->surveyed = entry->survey_result != -ECANCELED;
	}
	if (entry) {
		*sizes = entry->sizes;
		*count = entry->size_count;
		*error = entry->survey_error;
		result = entry->survey_result;
	}
	pthread_mutex_unlock(&lock);
	return result;
}

struct config_call {
	struct blocking_call call;
	json_t *calls;
	char path[];
};

static int run_config_read(struct blocking_call *call, struct error *error)
{
	struct config_call *self = container_of(call, struct config_call, call);

	return config_read(self->path, &self->calls, error);
}

static void discard_config(struct blocking_call *call)
{
	struct config_call *self = container_of(call, struct config_call, call);

	json_decref(self->calls);
	free(self);
}

static const json_t *read_config(const struct thread_data *td, const char *path, struct error *error)
{
	size_t size = strlen(path) + 1;
	struct config_call *self = calloc(1, sizeof(*self) + size);

	if (!self) {
		error_format_errno(error, -ENOMEM, "%s", path);
		return NULL;
	}
	self->call = (struct blocking_call){ .run = run_config_read, .discard = discard_config };
	memcpy(self->path, path, size);
	if (!blocking_call_run(&self->call, td, error))
		return NULL;

	json_t *calls = self->calls;

	free(self);
	if (!calls)
		return NULL;
	if (!configs)
		configs = json_object();
	if (json_object_set_new_nocheck(configs, path, calls) == 0)
		return calls;
	error_format_errno(error, -ENOMEM, "%s", path);
	return NULL;
}

const json_t *shared_config(const struct thread_data *td, const char *path, bool *is_first,
			    struct error *error)
{
	pthread_mutex_lock(&lock);

	const json_t *calls = json_object_get(configs, path);

	*is_first = !calls;
	if (!calls)
		calls = read_config(td, path, error);
	pthread_mutex_unlock(&lock);
	return calls;
}
