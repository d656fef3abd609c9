/* The timing of reconnects. */
#include "host/path/reconnect.h"

void host_reconnect_on_live(struct host_reconnect *reconnect, uint64_t now)
{
	reconnect->live_since = now;
	reconnect->down_since = NEVER;
	reconnect->is_resetting = false;
}

void host_reconnect_on_failure(struct host_reconnect *reconnect, int code, bool was_live, uint64_t now)
{
	if (was_live) {
		reconnect->down_since = now;
		/* A controller that fails as soon as it is live goes on backing off. */
		if (now - reconnect->live_since > HOST_MAX_BACKOFF)
			reconnect->attempts = 0;
	}
	reconnect->is_resetting = false;
	reconnect->device_gone = code == -ENODEV;
}

void host_reconnect_on_closed(struct host_reconnect *reconnect, const struct host_ctrlr *ctrlr)
{
	uint64_t now = host_ctrlr_now(ctrlr);
	uint64_t delay = ctrlr->settings.reconnect_delay ? ctrlr->settings.reconnect_delay
							 : host_backoff(reconnect->attempts);

	/* An SSD may take longer to stop than the loss timeout, which must leave time to try it again. */
	if (!host_ctrlr_is_fabrics(ctrlr) && reconnect->attempts == 0 && reconnect->down_since != NEVER)
		reconnect->down_since = now;
	reconnect->attempts++;
	reconnect->retry_at = now + (reconnect->is_resetting ? 0 : delay);
}

void host_reconnect_reset(struct host_reconnect *reconnect, uint64_t now)
{
	reconnect->is_resetting = true;
	reconnect->device_gone = false;
	reconnect->is_lost = false;
	reconnect->down_since = now;
	reconnect->retry_at = 0;
}

uint64_t host_reconnect_deadline(const struct host_reconnect *reconnect, uint64_t timeout)
{
	return reconnect->is_resetting ? NEVER : host_add_time(reconnect->down_since, timeout);
}
