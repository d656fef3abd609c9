/* What watches a controller in the background: Keep Alive, and the request for asynchronous events. */
#include <inttypes.h>

#include "host/boundary.h"
#include "host/path.h"

static bool is_heddle(const struct host_path *path)
{
	return !uuid_is_zero(&path->limits.instance);
}

static void keep_alive_done(struct host_admin *admin, int failure)
{
	struct host_path *path = container_of(admin, struct host_path, keep_alive.admin);

	if (failure || path->keep_alive.answered_at == NEVER)
		return;
	path->keep_alive.sent_at = NEVER;
	path->keep_alive.is_due = false;
	path->keep_alive.answered_at = host_path_now(path);
	if (nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		host_path_fail(path, -EIO, "Keep Alive failed: %s", nvme_status_name(admin->status));
}

void host_keep_alive_start(struct host_path *path, uint64_t granted)
{
	path->keep_alive = (struct host_keep_alive){
		.admin = { .command.opcode = NVME_ADMIN_KEEP_ALIVE,
			   .done = keep_alive_done,
			   .no_timeout = true },
		.granted = granted,
		.answered_at = host_path_now(path),
		.sent_at = NEVER,
		/* Until it has had one, a Heddle target lets Connects restart its timer. */
		.is_due = is_heddle(path),
	};
}

uint64_t host_keep_alive_service(struct host_path *path)
{
	struct host_keep_alive *state = &path->keep_alive;
	uint64_t timeout = MIN(path->settings.keep_alive, state->granted);
	uint64_t now = host_path_now(path);

	if (state->answered_at == NEVER)
		return NEVER;
	if (state->sent_at == NEVER) {
		if (!state->is_due && now < state->answered_at + timeout / 4)
			return state->answered_at + timeout / 4;
		state->sent_at = now;
		list_prepend(&path->admin_backlog, &state->admin.link);
	}

	/* The second term matters only if this process was held up: that is not the target's silence. */
	uint64_t deadline = MAX(state->answered_at + timeout, state->sent_at + timeout / 2);

	if (now >= deadline)
		host_path_fail(path, -ETIMEDOUT, "no answer to Keep Alive in %" PRIu64 " ms",
			       timeout / MILLISECOND);
	return deadline;
}

/*
 * A command that the network holds up may arrive just before the target's timer expires, and restart it. For
 * a Heddle target that can only be our one outstanding Keep Alive. For others, TP4129 allows two keep-alive
 * times from now, or three if traffic counts.
 */
uint64_t host_keep_alive_expiry(const struct host_path *path)
{
	const struct host_keep_alive *state = &path->keep_alive;

	if (!is_heddle(path))
		return host_path_now(path) + path->limits.fence + state->granted;
	return host_later(state->answered_at, (state->sent_at == NEVER ? 1 : 2) * path->limits.fence);
}

static void event_arrived(struct host_admin *admin, int failure)
{
	struct host_path *path = container_of(admin, struct host_path, event_request);

	if (failure || nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		return;

	uint32_t event = admin->result & (NVME_AER_TYPE | NVME_AER_INFO | NVME_AER_LID);

	path->needs_scan |= event == NVME_AER_NAMESPACE_CHANGED;
	path->needs_ana_log |= event == NVME_AER_ANA_CHANGE;
	host_events_request(path);
}

void host_events_request(struct host_path *path)
{
	path->event_request = (struct host_admin){ .command.opcode = NVME_ADMIN_ASYNC_EVENT_REQUEST,
						   .done = event_arrived,
						   .no_timeout = true };
	host_admin_send(path, &path->event_request);
}
