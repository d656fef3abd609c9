/*
 * Fused Compare and Write. The halves are paired as they arrive, before either asks for data, so commands
 * that overtake them meanwhile do no harm. From then on the Compare acts for both.
 */
#pragma once

#include "nvmf/request.h"

bool fused_is_offered(const struct transport_options *options);
uint32_t fused_max_blocks(const struct bdev *bdev, const struct transport_options *options);

/* For a parsed command that is fused, or follows a first half. Returns whether it has taken the command. */
bool fused_receive(struct request *request, enum nvme_status status);

/* NULL while the other half is being fetched. Then the half that acts, and the pair's status. */
struct request *fused_fetched(struct request *request, enum nvme_status *status);

/* How the Write ends when the Compare ends with `status`. */
enum nvme_status fused_partner_status(const struct request *write, enum nvme_status status);
