/* Admin commands. All but Keep Alive run on the control thread, which owns what they read and change. */
#pragma once

#include "nvme/registers.h"
#include "nvmf/request.h"

#define TARGET_NVME_VERSION NVME_VERSION(2, 0, 0)
#define TARGET_MAX_ABORTS 256

/* No sensor stands behind a virtual controller, but zero would show as -273 degrees. In kelvins. */
#define TARGET_NOMINAL_TEMPERATURE 303
#define TARGET_WARNING_TEMPERATURE 343
#define TARGET_CRITICAL_TEMPERATURE 373

/* NULL for an opcode that no controller has. */
const struct command_type *admin_command_type(uint8_t opcode);

/* Its entry in the Commands Supported and Effects log. */
uint32_t admin_command_effects(uint8_t opcode);

enum nvme_status admin_identify(struct request *request);
enum nvme_status admin_get_log_page(struct request *request);
