/* The host's NQN and ID. */
#pragma once

#include <heddle/heddle.h>

#include "nvme/transport_id.h"
#include "util/uuid.h"

/* From the options, the transport string or the machine, in that order. */
int host_choose_identity(char nqn[HEDDLE_NQN_SIZE], struct uuid *uuid,
			 const struct heddle_connect_options *options, const struct nvme_transport_id *id,
			 struct error *error);
