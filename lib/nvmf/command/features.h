/* Get Features and Set Features. On the control thread. */
#pragma once

#include "nvmf/request.h"

struct features features_at_start(const struct subsystem *subsystem);

enum nvme_status features_get(struct request *request);
enum nvme_status features_set(struct request *request);

/* Its entry in the Feature Identifiers Supported and Effects log. */
uint32_t features_effects(const struct controller *controller, uint8_t fid);

/* For the SMART log. */
uint8_t features_critical_warning(const struct features *features);
