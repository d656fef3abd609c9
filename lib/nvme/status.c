/* The names of completion statuses. */
#include "nvme/status.h"

#include "util/macros.h"

struct status_name {
	enum nvme_status status;
	const char *name;
};

static const struct status_name names[] = {
	{ NVME_STATUS_SUCCESS, "Success" },
	{ NVME_STATUS_INVALID_OPCODE, "Invalid Command Opcode" },
	{ NVME_STATUS_INVALID_FIELD, "Invalid Field in Command" },
	{ NVME_STATUS_COMMAND_ID_CONFLICT, "Command ID Conflict" },
	{ NVME_STATUS_DATA_TRANSFER_ERROR, "Data Transfer Error" },
	{ NVME_STATUS_ABORTED_POWER_LOSS, "Aborted due to Power Loss" },
	{ NVME_STATUS_INTERNAL_ERROR, "Internal Error" },
	{ NVME_STATUS_ABORT_REQUESTED, "Command Abort Requested" },
	{ NVME_STATUS_ABORTED_SQ_DELETION, "Aborted due to SQ Deletion" },
	{ NVME_STATUS_ABORTED_FAILED_FUSED, "Aborted due to Failed Fused Command" },
	{ NVME_STATUS_ABORTED_MISSING_FUSED, "Aborted due to Missing Fused Command" },
	{ NVME_STATUS_INVALID_NAMESPACE, "Invalid Namespace or Format" },
	{ NVME_STATUS_COMMAND_SEQUENCE_ERROR, "Command Sequence Error" },
	{ NVME_STATUS_SGL_INVALID_SEGMENT, "Invalid SGL Segment Descriptor" },
	{ NVME_STATUS_SGL_INVALID_COUNT, "Invalid Number of SGL Descriptors" },
	{ NVME_STATUS_SGL_INVALID_LENGTH, "Data SGL Length Invalid" },
	{ NVME_STATUS_SGL_INVALID_METADATA_LENGTH, "Metadata SGL Length Invalid" },
	{ NVME_STATUS_SGL_INVALID_TYPE, "SGL Descriptor Type Invalid" },
	{ NVME_STATUS_PRP_INVALID_OFFSET, "PRP Offset Invalid" },
	{ NVME_STATUS_ATOMIC_WRITE_UNIT_EXCEEDED, "Atomic Write Unit Exceeded" },
	{ NVME_STATUS_OPERATION_DENIED, "Operation Denied" },
	{ NVME_STATUS_SGL_INVALID_OFFSET, "SGL Offset Invalid" },
	{ NVME_STATUS_HOST_ID_INCONSISTENT, "Host Identifier Inconsistent Format" },
	{ NVME_STATUS_KEEP_ALIVE_EXPIRED, "Keep Alive Timer Expired" },
	{ NVME_STATUS_KEEP_ALIVE_INVALID, "Keep Alive Timeout Invalid" },
	{ NVME_STATUS_ABORTED_PREEMPT, "Aborted due to Preempt and Abort" },
	{ NVME_STATUS_SANITIZE_FAILED, "Sanitize Failed" },
	{ NVME_STATUS_SANITIZE_IN_PROGRESS, "Sanitize In Progress" },
	{ NVME_STATUS_SGL_INVALID_GRANULARITY, "SGL Data Block Granularity Invalid" },
	{ NVME_STATUS_NAMESPACE_WRITE_PROTECTED, "Namespace is Write Protected" },
	{ NVME_STATUS_COMMAND_INTERRUPTED, "Command Interrupted" },
	{ NVME_STATUS_TRANSIENT_TRANSPORT_ERROR, "Transient Transport Error" },
	{ NVME_STATUS_LBA_OUT_OF_RANGE, "LBA Out of Range" },
	{ NVME_STATUS_CAPACITY_EXCEEDED, "Capacity Exceeded" },
	{ NVME_STATUS_NAMESPACE_NOT_READY, "Namespace Not Ready" },
	{ NVME_STATUS_RESERVATION_CONFLICT, "Reservation Conflict" },
	{ NVME_STATUS_FORMAT_IN_PROGRESS, "Format In Progress" },
	{ NVME_STATUS_INVALID_COMPLETION_QUEUE, "Completion Queue Invalid" },
	{ NVME_STATUS_INVALID_QUEUE_ID, "Invalid Queue Identifier" },
	{ NVME_STATUS_INVALID_QUEUE_SIZE, "Invalid Queue Size" },
	{ NVME_STATUS_ABORT_LIMIT_EXCEEDED, "Abort Command Limit Exceeded" },
	{ NVME_STATUS_AER_LIMIT_EXCEEDED, "Asynchronous Event Request Limit Exceeded" },
	{ NVME_STATUS_INVALID_INTERRUPT_VECTOR, "Invalid Interrupt Vector" },
	{ NVME_STATUS_INVALID_LOG_PAGE, "Invalid Log Page" },
	{ NVME_STATUS_INVALID_FORMAT, "Invalid Format" },
	{ NVME_STATUS_INVALID_QUEUE_DELETION, "Invalid Queue Deletion" },
	{ NVME_STATUS_FEATURE_NOT_SAVEABLE, "Feature Identifier Not Saveable" },
	{ NVME_STATUS_FEATURE_NOT_CHANGEABLE, "Feature Not Changeable" },
	{ NVME_STATUS_FEATURE_NOT_NAMESPACE_SPECIFIC, "Feature Not Namespace Specific" },
	{ NVME_STATUS_COMMAND_SET_NOT_SUPPORTED, "I/O Command Set Not Supported" },
	{ NVME_STATUS_COMMAND_SET_COMBINATION_REJECTED, "I/O Command Set Combination Rejected" },
	{ NVME_STATUS_INVALID_COMMAND_SET, "Invalid I/O Command Set" },
	{ NVME_STATUS_CONFLICTING_ATTRIBUTES, "Conflicting Attributes" },
	{ NVME_STATUS_INVALID_PROTECTION_INFORMATION, "Invalid Protection Information" },
	{ NVME_STATUS_WRITE_TO_READ_ONLY_RANGE, "Attempted Write to Read Only Range" },
	{ NVME_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED, "Command Size Limit Exceeded" },
	{ NVME_STATUS_INCOMPATIBLE_NAMESPACE, "Incompatible Namespace or Format" },
	{ NVME_STATUS_FAST_COPY_NOT_POSSIBLE, "Fast Copy Not Possible" },
	{ NVME_STATUS_OVERLAPPING_RANGE, "Overlapping I/O Range" },
	{ NVME_STATUS_DISCOVER_RESTART, "Discover Restart" },
	{ NVME_STATUS_AUTHENTICATION_REQUIRED, "Authentication Required" },
	{ NVME_STATUS_WRITE_FAULT, "Write Fault" },
	{ NVME_STATUS_UNRECOVERED_READ_ERROR, "Unrecovered Read Error" },
	{ NVME_STATUS_GUARD_CHECK_ERROR, "End-to-end Guard Check Error" },
	{ NVME_STATUS_APPLICATION_TAG_CHECK_ERROR, "End-to-end Application Tag Check Error" },
	{ NVME_STATUS_REFERENCE_TAG_CHECK_ERROR, "End-to-end Reference Tag Check Error" },
	{ NVME_STATUS_COMPARE_FAILURE, "Compare Failure" },
	{ NVME_STATUS_ACCESS_DENIED, "Access Denied" },
	{ NVME_STATUS_DEALLOCATED_BLOCK, "Deallocated or Unwritten Logical Block" },
	{ NVME_STATUS_INTERNAL_PATH_ERROR, "Internal Path Error" },
	{ NVME_STATUS_ANA_PERSISTENT_LOSS, "Asymmetric Access Persistent Loss" },
	{ NVME_STATUS_ANA_INACCESSIBLE, "Asymmetric Access Inaccessible" },
	{ NVME_STATUS_ANA_TRANSITION, "Asymmetric Access Transition" },
	{ NVME_STATUS_CONTROLLER_PATH_ERROR, "Controller Pathing Error" },
	{ NVME_STATUS_HOST_PATH_ERROR, "Host Pathing Error" },
	{ NVME_STATUS_ABORTED_BY_HOST, "Command Aborted By Host" },
};

/* Those that mean something else to an NVM command. */
static const struct status_name fabrics_names[] = {
	{ NVME_STATUS_CONNECT_INCOMPATIBLE_FORMAT, "Incompatible Format" },
	{ NVME_STATUS_CONNECT_CONTROLLER_BUSY, "Controller Busy" },
	{ NVME_STATUS_CONNECT_INVALID_PARAMETERS, "Connect Invalid Parameters" },
	{ NVME_STATUS_CONNECT_RESTART_DISCOVERY, "Connect Restart Discovery" },
	{ NVME_STATUS_CONNECT_INVALID_HOST, "Connect Invalid Host" },
	{ NVME_STATUS_INVALID_QUEUE_TYPE, "Invalid Queue Type" },
};

static const char *find_name(const struct status_name *table, size_t count, enum nvme_status status)
{
	for (size_t i = 0; i < count; i++) {
		if (table[i].status == nvme_status_code(status))
			return table[i].name;
	}
	return NULL;
}

const char *nvme_status_name(enum nvme_status status)
{
	const char *name = find_name(names, ARRAY_SIZE(names), status);

	if (name)
		return name;
	return nvme_status_type(status) == NVME_SCT_VENDOR ? "Vendor Specific Status" : "Unknown Status";
}

const char *nvme_fabrics_status_name(enum nvme_status status)
{
	const char *name = find_name(fabrics_names, ARRAY_SIZE(fabrics_names), status);

	return name ? name : nvme_status_name(status);
}
