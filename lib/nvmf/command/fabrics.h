/* Fabrics commands. */
#pragma once

#include "nvmf/request.h"

/* NULL for a type that no controller has. */
const struct command_type *fabrics_command_type(uint8_t fctype);

extern const struct command_type connect_command;
extern const struct command_type property_get_command;
extern const struct command_type property_set_command;
extern const struct command_type authentication_send_command;
extern const struct command_type authentication_receive_command;

static inline bool command_authenticates(const struct nvme_command *command)
{
	return command->opcode == NVME_OPCODE_FABRICS &&
	       (command->fctype == NVME_FABRICS_AUTHENTICATION_SEND ||
		command->fctype == NVME_FABRICS_AUTHENTICATION_RECEIVE);
}

/* Logs a command that came before authentication, then responds. */
void authentication_refuse_command(struct request *request);

/* On the control thread, while no command of the queue is there: forgets its transaction, if it has one. */
void authentication_drop(struct queue *queue);
