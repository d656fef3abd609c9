/* What a failure means to the application: its errno, and its cause in words. */
#include <stdio.h>

#include "host/command.h"
#include "host/controller.h"

int host_status_to_errno(enum nvme_status status)
{
	switch (nvme_status_code(status)) {
	case NVME_STATUS_SUCCESS:
		return 0;
	case NVME_STATUS_COMPARE_FAILURE:
		return -EILSEQ;
	case NVME_STATUS_RESERVATION_CONFLICT:
		return -EBADE;
	case NVME_STATUS_CAPACITY_EXCEEDED:
		return -ENOSPC;
	case NVME_STATUS_NAMESPACE_WRITE_PROTECTED:
	case NVME_STATUS_WRITE_TO_READ_ONLY_RANGE:
		return -EROFS;
	case NVME_STATUS_INVALID_FIELD:
		return -EINVAL;
	case NVME_STATUS_LBA_OUT_OF_RANGE:
		return -ERANGE;
	case NVME_STATUS_INVALID_OPCODE:
		return -EOPNOTSUPP;
	case NVME_STATUS_INVALID_NAMESPACE:
		return -ENODEV;
	default:
		return -EIO;
	}
}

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
		pthread_mutex_lock(&controller->context->lock);
		host_controller_no_path_error(controller, &cause);
		pthread_mutex_unlock(&controller->context->lock);
	} else {
		error_format(&cause, 0, "%s",
			     completion->error == -ENODEV
				     ? "the namespace was removed, or now holds other data"
				     : host_errno_text(completion->error));
	}
	snprintf(text, size, "%s%s", unknown ? "outcome unknown: " : "", cause.message);
}
