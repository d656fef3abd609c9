/* The registry of subsystems, and their way out. */
#include "nvmf/subsystem.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/controller.h"
#include "nvmf/discovery.h"
#include "nvmf/namespace.h"
#include "nvmf/port.h"
#include "reactor/runtime.h"
#include "util/defaults.h"
#include "util/text.h"

static struct {
	struct list live;
	struct hash_table by_nqn; /* With the deleted subsystems that still drain. */
} subsystems = { .live = LIST_INITIALIZER(subsystems.live) };

static struct subsystem *find_any(const char *nqn)
{
	return hash_entry(hash_find_string(&subsystems.by_nqn, nqn), struct subsystem, by_nqn);
}

struct subsystem *subsystem_find(const char *nqn)
{
	struct subsystem *subsystem = find_any(nqn);

	return subsystem && !subsystem->is_deleted ? subsystem : NULL;
}

const struct list *target_subsystems(void)
{
	return &subsystems.live;
}

_Static_assert(SUBSYSTEM_DEFAULT_MAX_CNTLID == NVME_CNTLID_MAX, "every controller ID may be used");

struct subsystem_options subsystem_default_options(void)
{
	return (struct subsystem_options){
		.serial_number = SUBSYSTEM_DEFAULT_SERIAL_NUMBER,
		.model_number = SUBSYSTEM_DEFAULT_MODEL_NUMBER,
		.max_namespaces = SUBSYSTEM_DEFAULT_MAX_NAMESPACES,
		.min_cntlid = SUBSYSTEM_DEFAULT_MIN_CNTLID,
		.max_cntlid = SUBSYSTEM_DEFAULT_MAX_CNTLID,
		.dmrsl = SUBSYSTEM_DEFAULT_DMRSL,
		.wzsl = SUBSYSTEM_DEFAULT_WZSL,
	};
}

struct ns_channel **subsystem_ns_channels(const struct subsystem *subsystem, unsigned int reactor_index)
{
	return subsystem->ns_channels + (size_t)reactor_index * subsystem->options.max_namespaces;
}

void subsystem_set_ready(struct subsystem *subsystem, bool ready)
{
	subsystem->is_ready = ready;
}

static bool is_affected(const struct removal *removal, const struct controller *controller)
{
	return removal->listener ? controller->listener == removal->listener
				 : strcmp(controller->hostnqn, removal->host->nqn) == 0;
}

static bool is_removal_done(const struct subsystem *subsystem, const struct removal *removal)
{
	list_for_each(struct controller, controller, &subsystem->closing_controllers, link) {
		if (is_affected(removal, controller))
			return false;
	}
	return true;
}

void subsystem_disconnect(struct subsystem *subsystem, struct removal *removal)
{
	list_append(&subsystem->removals, &removal->link);
	list_for_each_safe(struct controller, controller, &subsystem->controllers, link) {
		if (is_affected(removal, controller))
			controller_close(controller, true, LOG_LEVEL_NOTICE,
					 removal->listener ? "its listener was removed"
							   : "its host was removed");
	}
	subsystem_settle(subsystem);
}

static void free_subsystem(struct subsystem *subsystem)
{
	for (struct listener *listener; (listener = list_pop(&subsystem->listeners, struct listener, link));)
		listener_free(listener);
	host_list_clear(&subsystem->hosts);
	free((void *)subsystem->by_nsid);
	free(subsystem->pending);
	free((void *)subsystem->ns_channels);
	free(subsystem);
}

static void finish_deletion(struct subsystem *subsystem)
{
	done_fn *done = subsystem->deleted;
	void *context = subsystem->deleted_context;

	task_cancel(&subsystem->settle);
	hash_remove(&subsystems.by_nqn, &subsystem->by_nqn);
	free_subsystem(subsystem);
	target_settle();
	if (done)
		done(context, NULL);
}

static void settle(struct task *task)
{
	struct subsystem *subsystem = container_of(task, struct subsystem, settle);

	list_for_each_safe(struct removal, removal, &subsystem->removals, link) {
		if (!is_removal_done(subsystem, removal))
			continue;
		list_remove(&removal->link);
		if (removal->done)
			removal->done(removal->context, NULL);
		if (removal->listener)
			listener_free(removal->listener);
		else
			free(removal->host);
	}
	if (subsystem->is_deleted && subsystem->namespace_count == 0 &&
	    list_is_empty(&subsystem->closing_controllers) && list_is_empty(&subsystem->removals))
		finish_deletion(subsystem);
}

void subsystem_settle(struct subsystem *subsystem)
{
	reactor_defer(runtime_control(), &subsystem->settle);
}

static bool is_ascii(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return *text == '\0';
}

static int check_options(const struct subsystem_options *options, struct error *error)
{
	if (!is_ascii(options->serial_number) || !is_ascii(options->model_number))
		return error_set(error, -EINVAL, "%s must be printable ASCII",
				 is_ascii(options->serial_number) ? "model_number" : "serial_number");
	if (options->max_namespaces > SUBSYSTEM_MAX_NAMESPACES)
		return error_set(error, -EINVAL, "max_namespaces is %u; the most is %d",
				 options->max_namespaces, SUBSYSTEM_MAX_NAMESPACES);
	if (options->min_cntlid < 1 || options->min_cntlid > options->max_cntlid ||
	    options->max_cntlid > NVME_CNTLID_MAX)
		return error_set(error, -EINVAL,
				 "min_cntlid %u to max_cntlid %u is not a range within 1 to %d",
				 options->min_cntlid, options->max_cntlid, NVME_CNTLID_MAX);
	return 0;
}

static int add_subsystem(const char *nqn, const struct subsystem_options *options, struct subsystem **result,
			 struct error *error)
{
	struct subsystem *subsystem = calloc(1, sizeof(*subsystem));
	size_t slots = MAX(options->max_namespaces, 1);

	if (!subsystem)
		return error_set_errno(error, -ENOMEM, "cannot create subsystem %s", nqn);
	text_copy(subsystem->nqn, sizeof(subsystem->nqn), nqn);
	subsystem->options = *options;
	subsystem->is_ready = true;
	subsystem->created = runtime_control()->now;
	subsystem->settle.run = settle;

	struct list *lists[] = { &subsystem->listeners,	 &subsystem->controllers,
				 &subsystem->namespaces, &subsystem->closing_controllers,
				 &subsystem->fences,	 &subsystem->removals };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	host_list_init(&subsystem->hosts);
	subsystem->by_nsid = calloc(slots, sizeof(void *));
	subsystem->ns_channels = calloc(slots * runtime_reactor_count(), sizeof(void *));
	if (!subsystem->by_nsid || !subsystem->ns_channels) {
		free_subsystem(subsystem);
		return error_set_errno(error, -ENOMEM, "cannot create subsystem %s", nqn);
	}
	list_append(&subsystems.live, &subsystem->link);
	hash_add_string(&subsystems.by_nqn, &subsystem->by_nqn, subsystem->nqn);
	*result = subsystem;
	return 0;
}

int subsystem_create(const char *nqn, const struct subsystem_options *options, struct subsystem **subsystem,
		     struct error *error)
{
	const struct subsystem *existing = find_any(nqn);
	struct subsystem_options settled = *options;

	if (nvme_nqn_check(nqn, error) < 0 || check_options(options, error) < 0)
		return error->code;
	if (existing && existing->is_deleted)
		return error_set(error, -EBUSY,
				 "subsystem %s is still being deleted; try again when its I/O is done", nqn);
	if (existing)
		return error_set(error, -EEXIST, "subsystem %s already exists", nqn);
	/* The discovery subsystem does not count. */
	if (subsystems.by_nqn.count > target_options()->max_subsystems)
		return error_set(error, -ENOSPC,
				 "there are %zu subsystems; nvmf_set_max_subsystems allows more",
				 subsystems.by_nqn.count - 1);
	if (settled.max_namespaces == 0)
		settled.max_namespaces = subsystem_default_options().max_namespaces;
	return add_subsystem(nqn, &settled, subsystem, error);
}

static void begin_deletion(struct subsystem *subsystem, const char *reason)
{
	subsystem->is_deleted = true;
	list_remove(&subsystem->link);
	list_for_each_safe(struct controller, controller, &subsystem->controllers, link)
		controller_close(controller, true, LOG_LEVEL_NOTICE, reason);
	list_for_each(struct listener, listener, &subsystem->listeners, link)
		port_put(listener->port);
	for (uint32_t i = 0; i < subsystem->options.max_namespaces; i++) {
		if (subsystem->by_nsid[i])
			namespace_discard(subsystem->by_nsid[i]);
	}
	subsystem_settle(subsystem);
}

int subsystem_delete(struct subsystem *subsystem, done_fn *done, void *context, struct error *error)
{
	if (subsystem->is_discovery)
		return error_set(error, -EINVAL, "the discovery subsystem cannot be deleted");
	subsystem->deleted = done;
	subsystem->deleted_context = context;
	discovery_subsystem_changed(subsystem);
	begin_deletion(subsystem, "its subsystem was deleted");
	return 0;
}

int subsystems_start(struct error *error)
{
	struct subsystem_options options = subsystem_default_options();
	struct subsystem *discovery;

	options.max_namespaces = 0;
	options.allow_any_host = true;
	if (add_subsystem(NVME_DISCOVERY_NQN, &options, &discovery, error) < 0)
		return error->code;
	discovery->is_discovery = true;
	return 0;
}

void subsystems_stop(void)
{
	list_for_each_safe(struct subsystem, subsystem, &subsystems.live, link)
		begin_deletion(subsystem, "the target is stopping");
}

bool subsystems_are_gone(void)
{
	return subsystems.by_nqn.count == 0;
}
