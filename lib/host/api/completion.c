/* The cause of a failed I/O, and the type of an event, in words. */
#include <stdio.h>

#include "host/multipath/controller.h"

void heddle_completion_describe(const struct heddle_controller *controller,
				const struct heddle_completion *completion, char *text, size_t size)
{
	bool unknown = completion->error == HEDDLE_OUTCOME_UNKNOWN;
	struct error cause;

	if (size == 0)
		return;
	if (HEDDLE_STATUS_CODE(completion->status)) {
		error_format(&cause, 0, "%s (status %03xh)", nvme_status_name(completion->status),
			     HEDDLE_STATUS_CODE(completion->status));
	} else if (unknown || completion->error == -ENOTCONN || completion->error == -ETIMEDOUT) {
		pthread_mutex_lock(&controller->subsystem.loop->lock);
		host_subsystem_no_path_error(&controller->subsystem, &cause);
		pthread_mutex_unlock(&controller->subsystem.loop->lock);
	} else {
		error_format(&cause, 0, "%s",
			     completion->error == -ENODEV
				     ? "the namespace was removed, or now holds other data"
				     : host_errno_text(completion->error));
	}
	snprintf(text, size, "%s%s", unknown ? "outcome unknown: " : "", cause.message);
}

const char *heddle_event_name(uint32_t type)
{
	static const char *const names[] = {
		[HEDDLE_EVENT_NAMESPACE_ADDED] = "namespace added",
		[HEDDLE_EVENT_NAMESPACE_REMOVED] = "namespace removed",
		[HEDDLE_EVENT_NAMESPACE_CHANGED] = "namespace changed",
		[HEDDLE_EVENT_PATH_UP] = "path up",
		[HEDDLE_EVENT_PATH_DOWN] = "path down",
		[HEDDLE_EVENT_PATH_LOST] = "path lost",
		[HEDDLE_EVENT_CONTROLLER_LOST] = "controller lost",
		[HEDDLE_EVENT_DISCOVERY_CHANGED] = "discovery changed",
	};

	return type < ARRAY_SIZE(names) && names[type] ? names[type] : "unknown event";
}
