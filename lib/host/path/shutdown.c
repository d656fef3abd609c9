/* Shutting a controller down. */
#include "host/path/shutdown.h"

#include <inttypes.h>

#include "host/path/init.h"
#include "nvme/registers.h"

/* Many SSDs state no time for their shutdown, or too short a time for a full cache. */
#define MIN_SHUTDOWN_TIMEOUT (10 * SECOND)
#define MAX_SHUTDOWN_TIMEOUT (60 * SECOND)
#define SHUTDOWN_MARGIN (3 * SECOND)

static uint64_t shutdown_timeout(const struct host_ctrlr *ctrlr)
{
	uint64_t stated = host_min(from_le32(ctrlr->identify.rtd3e) * MICROSECOND, MAX_SHUTDOWN_TIMEOUT);

	return MAX(stated + SHUTDOWN_MARGIN, MIN_SHUTDOWN_TIMEOUT);
}

static void await_shutdown(struct host_sequence *sequence);

static void shutdown_read(struct host_sequence *sequence)
{
	struct host_shutdown *shutdown = sequence->context;
	struct host_ctrlr *ctrlr = sequence->ctrlr;

	if (nvme_field_get(sequence->admin.result, NVME_CSTS_SHST) == NVME_SHST_COMPLETE) {
		host_ctrlr_fail(ctrlr, -ESHUTDOWN, "it was shut down");
	} else if (host_ctrlr_now(ctrlr) >= shutdown->deadline) {
		shutdown->timed_out = true;
		host_ctrlr_fail(ctrlr, -ETIMEDOUT,
				"its shutdown did not finish in %" PRIu64
				" s: writes that were not flushed may be lost",
				shutdown_timeout(ctrlr) / SECOND);
	} else {
		host_step_after(sequence, HOST_STATUS_POLL_INTERVAL, await_shutdown);
	}
}

static void await_shutdown(struct host_sequence *sequence)
{
	host_step_register(sequence, NVME_REGISTER_CSTS, NULL, shutdown_read);
}

void host_shutdown_start(struct host_shutdown *shutdown, struct host_sequence *sequence)
{
	uint32_t configuration = host_init_configuration() | nvme_field(NVME_CC_SHN, NVME_SHN_NORMAL);
	struct host_ctrlr *ctrlr = sequence->ctrlr;

	*shutdown = (struct host_shutdown){ .deadline = NEVER };
	/* An SSD's status is read once more when its time is up, so no other deadline may come first. */
	if (!host_ctrlr_is_fabrics(ctrlr)) {
		shutdown->deadline = host_ctrlr_now(ctrlr) + shutdown_timeout(ctrlr);
		ctrlr->deadline = NEVER;
	}
	host_sequence_begin(sequence, shutdown, NULL);
	host_step_register(sequence, NVME_REGISTER_CC, &configuration, await_shutdown);
}
