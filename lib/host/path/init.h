/* The sequences that initialize a controller. */
#pragma once

#include "host/path/sequence.h"

/* The value of CC while the controller is enabled. */
uint32_t host_init_configuration(void);

/* Enables the controller, and reads its version and its Identify Controller data. */
void host_init_enable(struct host_sequence *sequence, host_step_fn *done);

/* Sets the controller's ID and `limits` from that data. */
void host_init_read_limits(struct host_ctrlr *ctrlr);

/* False for a discovery controller and an administrative one. */
bool host_init_has_io(const struct host_ctrlr *ctrlr);

/* Reads the limits of the NVM command set, and asks for I/O queues. */
void host_init_io(struct host_sequence *sequence, host_step_fn *done);
