/* A pending namespace is shown as not ready. Other pending parts make the subsystem refuse Connect. */
#include "control/readiness.h"

#include <stdlib.h>
#include <string.h>

#include "nvmf/pending.h"
#include "nvmf/subsystem.h"
#include "util/text.h"

/* A host without its key must not get in. An address that is not up is no reason to close the others. */
static bool blocks_connect(const struct object *part, const struct subsystem *subsystem)
{
	enum stage stage = part->handler->kind->stage;

	if (part->state == OBJECT_ACTIVE || stage == STAGE_NAMESPACE || stage == STAGE_VISIBILITY)
		return false;
	return stage != STAGE_LISTENER || (list_is_empty(&subsystem->listeners) && !subsystem->is_discovery);
}

/* The last name of its key. */
static const char *name_of(const struct object *object)
{
	return strrchr(object->key, '\t') + 1;
}

/* Whether hosts wait for this part to see a namespace. A masked namespace comes back before its hosts do. */
static bool describe_pending(const struct object *part, const struct subsystem *subsystem,
			     struct pending_namespace *entry)
{
	enum stage stage = part->handler->kind->stage;

	if (part->state == OBJECT_ACTIVE || (stage != STAGE_NAMESPACE && stage != STAGE_VISIBILITY))
		return false;

	const struct object *ns =
		stage == STAGE_NAMESPACE ? part : object_find_part(part->key, key_parent_length(part->key));
	const json_t *params = json_object_get(object_params(ns), "namespace");
	uint64_t nsid;

	if (!ns || !text_to_number(name_of(ns), subsystem->options.max_namespaces, &nsid) || nsid == 0 ||
	    (part == ns && param_boolean(params, "no_auto_visible", false)))
		return false;
	entry->nsid = (uint32_t)nsid;
	entry->anagrpid = (uint32_t)param_number(params, "anagrpid", 0);
	if (entry->anagrpid == 0 || entry->anagrpid > subsystem->options.max_namespaces)
		entry->anagrpid = entry->nsid;
	text_copy(entry->hostnqn, sizeof(entry->hostnqn), part == ns ? "" : name_of(part));
	return true;
}

/* Returns false if there is no memory. */
static bool show_pending_namespaces(const struct object *root, struct subsystem *subsystem)
{
	struct pending_namespace entry;
	size_t count = 0;

	object_for_each_child(part, root->key)
		count += describe_pending(part, subsystem, &entry);

	struct pending_namespace *entries = count ? calloc(count, sizeof(*entries)) : NULL;
	size_t used = 0;

	if (count && !entries)
		return false;
	for (const struct object *part = NULL; used < count && (part = object_next_child(root->key, part));)
		used += describe_pending(part, subsystem, &entries[used]);
	pending_namespaces_set(subsystem, entries, count);
	return true;
}

bool readiness_update(const struct object *root)
{
	const char *nqn = root->handler->kind->stage == STAGE_SUBSYSTEM ? strchr(root->key, '\t') : NULL;
	struct subsystem *subsystem = nqn ? subsystem_find(nqn + 1) : NULL;

	if (!subsystem)
		return true;

	/* A host that found its subsystem without a namespace would delete that disk. */
	bool is_shown = show_pending_namespaces(root, subsystem);
	bool is_ready = is_shown && root->state == OBJECT_ACTIVE;

	for (const struct object *part = NULL; is_ready && (part = object_next_child(root->key, part));)
		is_ready = !blocks_connect(part, subsystem);
	subsystem_set_ready(subsystem, is_ready);
	return is_shown;
}
