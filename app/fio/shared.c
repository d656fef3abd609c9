/* Counts the users of the process's context and controllers, and keeps what need be read only once. */
#include "shared.h"

#include <pthread.h>
#include <stdlib.h>

#include "schema/config.h"
#include "util/library_error.h"
#include "util/list.h"

struct entry {
	struct list link;
	struct attachment attachment;
	struct heddle_controller *controller;
	unsigned int users;
	bool surveyed;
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

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}

static int hold_context(struct error *error)
{
	struct heddle_error cause;

	if (!context_users && heddle_context_create(NULL, &process_context, &cause))
		return error_from_library(error, &cause);
	context_users++;
	return 0;
}

static void release_context(void)
{
	if (--context_users == 0)
		heddle_context_destroy(process_context);
}

static int hold_controller(struct entry *entry, struct error *error)
{
	if (!entry->users &&
	    attachment_connect(&entry->attachment, process_context, &entry->controller, error))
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

int shared_controller_get(const struct attachment *attachment, struct heddle_controller **controller,
			  struct error *error)
{
	pthread_mutex_lock(&lock);

	struct entry *entry = entry_for(attachment);
	int result =
		entry ? hold_controller(entry, error) : error_set_errno(error, -ENOMEM, "cannot connect");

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
		entry->sizes[entry->size_count++] = (struct namespace_size){ info.id, info.capacity };
	}
	return 0;
}

static int survey(struct entry *entry, struct error *error)
{
	int result = hold_context(error);

	if (result)
		return result;
	result = hold_controller(entry, error);
	if (!result) {
		result = list_namespaces(entry, error);
		release_controller(entry);
	}
	release_context();
	return result;
}

int shared_survey(const struct attachment *attachment, const struct namespace_size **sizes, size_t *count,
		  struct error *error)
{
	pthread_mutex_lock(&lock);

	struct entry *entry = entry_for(attachment);

	if (entry && !entry->surveyed) {
		entry->surveyed = true;
		if (survey(entry, error))
			entry->survey_error = *error;
	}
	pthread_mutex_unlock(&lock);
	if (!entry)
		return error_set_errno(error, -ENOMEM, "cannot connect");
	*sizes = entry->sizes;
	*count = entry->size_count;
	*error = entry->survey_error;
	return error->code;
}

static const json_t *read_config(const char *path, struct error *error)
{
	json_t *calls;

	if (config_read(path, &calls, error))
		return NULL;
	if (!configs)
		configs = json_object();
	if (json_object_set_new_nocheck(configs, path, calls) == 0)
		return calls;
	error_format_errno(error, -ENOMEM, "%s", path);
	return NULL;
}

const json_t *shared_config(const char *path, struct error *error)
{
	pthread_mutex_lock(&lock);

	const json_t *calls = json_object_get(configs, path);

	if (!calls)
		calls = read_config(path, error);
	pthread_mutex_unlock(&lock);
	return calls;
}
