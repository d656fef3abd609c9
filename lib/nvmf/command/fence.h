/* What Heddle adds to NVMe so that a host can send its lost writes again at once: see nvme/identify.h. */
#pragma once

#include "nvmf/request.h"

/* Both on the control thread. The second follows an Identify that has succeeded. */
enum nvme_status admin_fence(struct request *request);
void admin_identify_fence(struct request *request);
