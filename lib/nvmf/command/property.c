/* Property Get and Set: enable, reset and shutdown of a controller. */
#include "nvme/identify.h"
#include "nvmf/command/admin.h"
#include "nvmf/command/fabrics.h"
#include "nvmf/shutdown.h"

/* A reset waits for the I/O that backends still have. */
#define READY_TIMEOUT (30000 / NVME_TIMEOUT_UNIT_MS)

static uint64_t read_cap(const struct controller *controller)
{
	uint64_t cap = nvme_field(NVME_CAP_MQES, controller->options->max_queue_depth - 1) | NVME_CAP_CQR |
		       nvme_field(NVME_CAP_TO, READY_TIMEOUT) | NVME_CAP_CSS_NVM | NVME_CAP_CRWMS;

	return controller->subsystem->is_discovery ? cap : cap | NVME_CAP_CSS_IO_COMMAND_SETS;
}

static uint32_t read_csts(const struct controller *controller)
{
	bool draining = controller->io_queue_count > 0;
	uint32_t csts = controller->is_fatal ? NVME_CSTS_CFS : 0;

	if (controller->cc & NVME_CC_EN ? !controller->is_fatal : draining)
		csts |= NVME_CSTS_RDY;
	if (!(controller->cc & NVME_CC_SHN))
		return csts;

	enum shutdown_state state = shutdown_state(controller);
	bool is_complete = !draining && state == SHUTDOWN_FLUSHED;

	return csts | (state == SHUTDOWN_FAILED ? NVME_CSTS_CFS : 0) |
	       nvme_field(NVME_CSTS_SHST, is_complete ? NVME_SHST_COMPLETE : NVME_SHST_OCCURRING);
}

static enum nvme_status get_on_control(struct request *request)
{
	const struct controller *controller = request->queue->controller;
	uint32_t offset = from_le32(request->command.property.ofst);
	uint8_t size = request->command.property.attrib & NVME_PROPERTY_SIZE;

	if (size != NVME_PROPERTY_SIZE_4 && (size != NVME_PROPERTY_SIZE_8 || offset != NVME_REGISTER_CAP))
		return REQUEST_BAD_FIELD(request, property.attrib);
	switch (offset) {
	case NVME_REGISTER_CAP:
		request->result =
			size == NVME_PROPERTY_SIZE_8 ? read_cap(controller) : (uint32_t)read_cap(controller);
		break;
	case NVME_REGISTER_CAP + 4:
		request->result = read_cap(controller) >> 32;
		break;
	case NVME_REGISTER_VS:
		request->result = TARGET_NVME_VERSION;
		break;
	case NVME_REGISTER_CC:
		request->result = controller->cc;
		break;
	case NVME_REGISTER_CSTS:
		request->result = read_csts(controller);
		break;
	case NVME_REGISTER_CRTO:
		request->result = nvme_field(NVME_CRTO_CRWMT, READY_TIMEOUT);
		break;
	default:
		return REQUEST_BAD_FIELD(request, property.ofst);
	}
	return NVME_STATUS_SUCCESS;
}

/* The entry sizes may stay 0 until I/O queues are made, and on a fabric they say nothing. */
static bool is_supported(uint32_t cc)
{
	uint64_t css = nvme_field_get(cc, NVME_CC_CSS);

	return !(cc & (NVME_CC_MPS | NVME_CC_AMS)) && (css == NVME_CSS_NVM || css == NVME_CSS_ALL);
}

static enum nvme_status set_on_control(struct request *request)
{
	struct controller *controller = request->queue->controller;
	uint32_t cc = (uint32_t)from_le64(request->command.property.value);
	uint32_t before = controller->cc;

	if (from_le32(request->command.property.ofst) != NVME_REGISTER_CC)
		return REQUEST_BAD_FIELD(request, property.ofst);
	if ((request->command.property.attrib & NVME_PROPERTY_SIZE) != NVME_PROPERTY_SIZE_4)
		return REQUEST_BAD_FIELD(request, property.attrib);
	if (nvme_field_get(cc, NVME_CC_SHN) > NVME_SHN_ABRUPT)
		return REQUEST_BAD_FIELD(request, property.value);

	controller->cc = cc;
	if ((cc ^ before) & NVME_CC_EN)
		controller->is_reset = !(cc & NVME_CC_EN);
	if (cc & ~before & NVME_CC_EN)
		controller->is_fatal = !is_supported(cc);
	if (before & ~cc & NVME_CC_EN)
		controller_reset(controller);
	if (cc & NVME_CC_SHN) {
		controller_close_io_queues(controller);
		shutdown_start(controller);
	}
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status parse_property(struct request *request)
{
	if (request->queue->state == QUEUE_IO)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_QUEUE_TYPE, fctype);
	if (request->queue->state != QUEUE_ADMIN)
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, fctype);
	return NVME_STATUS_SUCCESS;
}

static void execute_get(struct request *request)
{
	request_run_on_control(request, get_on_control, NULL);
}

static void execute_set(struct request *request)
{
	request_run_on_control(request, set_on_control, NULL);
}

const struct command_type property_get_command = { .parse = parse_property, .execute = execute_get };
const struct command_type property_set_command = { .parse = parse_property, .execute = execute_set };
