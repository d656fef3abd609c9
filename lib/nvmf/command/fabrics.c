/* Dispatch of Fabrics commands. */
#include "nvmf/command/fabrics.h"

const struct command_type *fabrics_command_type(uint8_t fctype)
{
	switch (fctype) {
	case NVME_FABRICS_CONNECT:
		return &connect_command;
	case NVME_FABRICS_PROPERTY_GET:
		return &property_get_command;
	case NVME_FABRICS_PROPERTY_SET:
		return &property_set_command;
	case NVME_FABRICS_AUTHENTICATION_SEND:
		return &authentication_send_command;
	case NVME_FABRICS_AUTHENTICATION_RECEIVE:
		return &authentication_receive_command;
	default:
		return NULL;
	}
}
