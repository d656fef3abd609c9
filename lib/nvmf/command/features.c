/* Get Features and Set Features. Nothing can be saved: a controller lasts as long as its association. */
#include "nvmf/command/features.h"

#include "nvme/identify.h"
#include "nvmf/access.h"
#include "nvmf/command/admin.h"
#include "nvmf/command/io.h"
#include "nvmf/namespace.h"

#define ARBITRATION_FIELDS 0xffffff07U
#define ARBITRATION_NO_LIMIT 0x7U
#define ERROR_RECOVERY_TLER 0xffffU
#define POWER_STATE 0x1fU
#define COMMAND_SET_INDEX 0x1ffU
#define NOTIFICATION_MASK_BITS 0xeU
#define ALL_SENSORS 0xf

struct features features_at_start(const struct subsystem *subsystem)
{
	/* Notices are on from the start, as in SPDK, for hosts that rely on it. */
	uint32_t notices =
		NVME_AEC_NAMESPACE_CHANGED | (subsystem->options.ana_reporting ? NVME_AEC_ANA_CHANGE : 0);

	return (struct features){
		.arbitration = ARBITRATION_NO_LIMIT,
		.async_events = subsystem->is_discovery ? NVME_AEC_DISCOVERY_CHANGE : notices,
		.over_temperature = TARGET_WARNING_TEMPERATURE,
		.write_cache = true,
	};
}

uint8_t features_critical_warning(const struct features *features)
{
	bool beyond = TARGET_NOMINAL_TEMPERATURE >= features->over_temperature ||
		      TARGET_NOMINAL_TEMPERATURE <= features->under_temperature;

	return beyond ? NVME_CRITICAL_WARNING_TEMPERATURE : 0;
}

uint32_t features_effects(const struct controller *controller, uint8_t fid)
{
	const uint32_t of_controller = NVME_FID_FSUPP | NVME_FID_SCOPE_CONTROLLER;

	switch (fid) {
	case NVME_FEATURE_ASYNC_EVENT_CONFIGURATION:
	case NVME_FEATURE_KEEP_ALIVE_TIMER:
		return of_controller;
	case NVME_FEATURE_ARBITRATION:
	case NVME_FEATURE_POWER_MANAGEMENT:
	case NVME_FEATURE_TEMPERATURE_THRESHOLD:
	case NVME_FEATURE_ERROR_RECOVERY:
	case NVME_FEATURE_VOLATILE_WRITE_CACHE:
	case NVME_FEATURE_NUMBER_OF_QUEUES:
	case NVME_FEATURE_WRITE_ATOMICITY:
	case NVME_FEATURE_HOST_BEHAVIOR:
	case NVME_FEATURE_IO_COMMAND_SET_PROFILE:
	case NVME_FEATURE_HOST_IDENTIFIER:
		return controller->subsystem->is_discovery ? 0 : of_controller;
	case NVME_FEATURE_RESERVATION_NOTIFICATION_MASK:
	case NVME_FEATURE_RESERVATION_PERSISTENCE:
		if (controller->subsystem->is_discovery ||
		    !(io_offered_commands(controller->options) & NVME_ONCS_RESERVATIONS))
			return 0;
		return NVME_FID_FSUPP | NVME_FID_SCOPE_NAMESPACE;
	default:
		return 0;
	}
}

/* The host gets all that the transport allows, whatever it asked for. */
static uint32_t granted_queues(const struct controller *controller)
{
	uint32_t count = controller->options->max_io_qpairs_per_ctrlr - 1;

	return (uint32_t)(nvme_field(NVME_QUEUES_NSQ, count) | nvme_field(NVME_QUEUES_NCQ, count));
}

/* NULL if dword 11 names a sensor or a kind of threshold that there is not. */
static uint16_t *find_threshold(struct features *features, uint32_t value)
{
	uint64_t sensor = nvme_field_get(value, NVME_TEMPERATURE_TMPSEL);
	uint64_t kind = nvme_field_get(value, NVME_TEMPERATURE_THSEL);

	if ((sensor != 0 && sensor != ALL_SENSORS) || kind > 1)
		return NULL;
	return kind == 0 ? &features->over_temperature : &features->under_temperature;
}

static enum nvme_status give_data(struct request *request, const void *data, size_t size)
{
	enum nvme_status status = request_expect_length(request, size);

	if (!status)
		iov_scatter(&(struct iov_cursor){ request->iov, 0 }, data, size);
	return status;
}

static enum nvme_status get_of_namespace(struct request *request, uint8_t fid, bool current)
{
	const struct controller *controller = request->queue->controller;
	const struct namespace *ns = access_find(controller, from_le32(request->command.nsid));

	if (!ns)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	if (current && fid == NVME_FEATURE_RESERVATION_PERSISTENCE)
		request->result = ns->reservation.state.persists;
	else if (current)
		request->result = controller->notification_masks[ns->options.nsid - 1];
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status get_value(struct request *request, uint8_t fid, bool current)
{
	struct controller *controller = request->queue->controller;
	struct features *features = current ? &controller->features : &controller->default_features;
	uint32_t argument = from_le32(request->command.cdw11);

	switch (fid) {
	case NVME_FEATURE_ARBITRATION:
		request->result = features->arbitration;
		break;
	case NVME_FEATURE_TEMPERATURE_THRESHOLD:
		if (!find_threshold(features, argument))
			return REQUEST_BAD_FIELD(request, cdw11);
		request->result = *find_threshold(features, argument);
		break;
	case NVME_FEATURE_ERROR_RECOVERY:
		request->result = features->error_recovery;
		break;
	case NVME_FEATURE_VOLATILE_WRITE_CACHE:
		request->result = features->write_cache;
		break;
	case NVME_FEATURE_NUMBER_OF_QUEUES:
		request->result = granted_queues(controller);
		break;
	case NVME_FEATURE_WRITE_ATOMICITY:
		request->result = features->write_atomicity;
		break;
	case NVME_FEATURE_ASYNC_EVENT_CONFIGURATION:
		request->result = features->async_events;
		break;
	case NVME_FEATURE_KEEP_ALIVE_TIMER:
		request->result = features->keep_alive_ms;
		break;
	case NVME_FEATURE_HOST_BEHAVIOR:
		return give_data(request,
				 &(struct nvme_host_behavior){ .acre = features->host_behavior_acre },
				 sizeof(struct nvme_host_behavior));
	case NVME_FEATURE_HOST_IDENTIFIER:
		if (!(argument & NVME_HOST_IDENTIFIER_EXHID))
			return REQUEST_BAD_FIELD(request, cdw11);
		return give_data(request, controller->hostid.bytes, sizeof(controller->hostid));
	case NVME_FEATURE_RESERVATION_NOTIFICATION_MASK:
	case NVME_FEATURE_RESERVATION_PERSISTENCE:
		return get_of_namespace(request, fid, current);
	default: /* The one power state, and the one combination of command sets. */
		break;
	}
	return NVME_STATUS_SUCCESS;
}

enum nvme_status features_get(struct request *request)
{
	uint32_t word = from_le32(request->command.cdw10);
	uint8_t fid = word & NVME_FEATURE_FID;
	uint64_t select = nvme_field_get(word, NVME_FEATURE_SEL);
	uint32_t effects = features_effects(request->queue->controller, fid);

	if (!effects || select > NVME_SELECT_CAPABILITIES)
		return REQUEST_BAD_FIELD(request, cdw10);
	/* Some hosts offer a buffer with every feature. */
	iov_zero(&(struct iov_cursor){ request->iov, 0 }, request->length);
	if (select != NVME_SELECT_CAPABILITIES)
		return get_value(request, fid, select == NVME_SELECT_CURRENT);
	request->result = (fid == NVME_FEATURE_HOST_IDENTIFIER ? 0 : NVME_FEATURE_CHANGEABLE) |
			  (effects & NVME_FID_SCOPE_NAMESPACE ? NVME_FEATURE_NAMESPACE_SPECIFIC : 0);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status set_threshold(struct request *request, uint32_t value)
{
	struct controller *controller = request->queue->controller;
	uint16_t *threshold = find_threshold(&controller->features, value);
	uint8_t warned = features_critical_warning(&controller->features);

	if (!threshold)
		return REQUEST_BAD_FIELD(request, cdw11);
	*threshold = value & NVME_TEMPERATURE_TMPTH;
	if (features_critical_warning(&controller->features) && !warned)
		event_raise(controller, EVENT_TEMPERATURE);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status set_number_of_queues(struct request *request, uint32_t value)
{
	const struct controller *controller = request->queue->controller;

	if ((value & NVME_QUEUES_NSQ) == NVME_QUEUES_NSQ || (value & NVME_QUEUES_NCQ) == NVME_QUEUES_NCQ)
		return REQUEST_BAD_FIELD(request, cdw11);
	list_for_each(struct queue_info, info, &controller->queues, link) {
		if (info->qid != 0 && !info->is_closing)
			return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, cdw10);
	}
	request->result = granted_queues(controller);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status set_host_behavior(struct request *request)
{
	struct nvme_host_behavior behavior;
	enum nvme_status status = request_expect_length(request, sizeof(behavior));

	if (status)
		return status;
	request_read_data(request, 0, &behavior, sizeof(behavior));
	if (behavior.acre > 1)
		return NVME_STATUS_INVALID_FIELD | NVME_STATUS_DNR;
	request->queue->controller->features.host_behavior_acre = behavior.acre;
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status set_notification_mask(struct request *request, uint32_t value)
{
	struct controller *controller = request->queue->controller;
	uint32_t nsid = from_le32(request->command.nsid);

	if (nsid != NVME_NSID_ALL && !access_find(controller, nsid))
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	for (uint32_t i = 0; i < controller->subsystem->options.max_namespaces; i++) {
		if (nsid == NVME_NSID_ALL || nsid == i + 1)
			controller->notification_masks[i] = value & NOTIFICATION_MASK_BITS;
	}
	return NVME_STATUS_SUCCESS;
}

/* These cannot fail. */
static void store_value(struct controller *controller, uint8_t fid, uint32_t value)
{
	struct features *features = &controller->features;

	if (fid == NVME_FEATURE_ARBITRATION)
		features->arbitration = value & ARBITRATION_FIELDS;
	if (fid == NVME_FEATURE_ERROR_RECOVERY)
		features->error_recovery = value & ERROR_RECOVERY_TLER;
	if (fid == NVME_FEATURE_WRITE_ATOMICITY)
		features->write_atomicity = value & 1;
	if (fid == NVME_FEATURE_ASYNC_EVENT_CONFIGURATION)
		features->async_events = value & (features_at_start(controller->subsystem).async_events |
						  NVME_AEC_CRITICAL_WARNINGS);
	if (fid == NVME_FEATURE_VOLATILE_WRITE_CACHE) {
		features->write_cache = value & 1;
		access_update_controller(controller);
	}
}

enum nvme_status features_set(struct request *request)
{
	struct controller *controller = request->queue->controller;
	uint32_t word = from_le32(request->command.cdw10);
	uint32_t value = from_le32(request->command.cdw11);
	uint8_t fid = word & NVME_FEATURE_FID;

	if (!features_effects(controller, fid))
		return REQUEST_BAD_FIELD(request, cdw10);
	if (word & NVME_FEATURE_SV)
		return REQUEST_SET_ERROR(request, NVME_STATUS_FEATURE_NOT_SAVEABLE, cdw10);
	if ((fid == NVME_FEATURE_POWER_MANAGEMENT && (value & POWER_STATE)) ||
	    (fid == NVME_FEATURE_ERROR_RECOVERY && (value & NVME_ERROR_RECOVERY_DULBE)))
		return REQUEST_BAD_FIELD(request, cdw11);
	switch (fid) {
	case NVME_FEATURE_TEMPERATURE_THRESHOLD:
		return set_threshold(request, value);
	case NVME_FEATURE_NUMBER_OF_QUEUES:
		return set_number_of_queues(request, value);
	case NVME_FEATURE_KEEP_ALIVE_TIMER:
		/* Without it a dead host would hold its controller for ever. */
		if (value == 0)
			return REQUEST_SET_ERROR(request, NVME_STATUS_KEEP_ALIVE_INVALID, cdw11);
		controller_set_keep_alive(controller, value);
		return NVME_STATUS_SUCCESS;
	case NVME_FEATURE_HOST_BEHAVIOR:
		return set_host_behavior(request);
	case NVME_FEATURE_IO_COMMAND_SET_PROFILE:
		if (value & COMMAND_SET_INDEX)
			return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SET_COMBINATION_REJECTED,
						 cdw11);
		return NVME_STATUS_SUCCESS;
	case NVME_FEATURE_HOST_IDENTIFIER: /* Connect has set it. */
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, cdw10);
	case NVME_FEATURE_RESERVATION_NOTIFICATION_MASK:
		return set_notification_mask(request, value);
	case NVME_FEATURE_RESERVATION_PERSISTENCE:
		return reservation_set_persistence(request);
	default:
		store_value(controller, fid, value);
		return NVME_STATUS_SUCCESS;
	}
}
