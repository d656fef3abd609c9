/*
 * A backend that hangs while it closes may still write, so no other process may open it. The old process
 * passes on everything else, and stays until that backend has closed.
 */
#include "control/upgrade/closing.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bdev/module.h"
#include "control/owner.h"
#include "control/upgrade/channel.h"
#include "reactor/runtime.h"
#include "util/log.h"

#define TICK (100 * MILLISECOND)
#define LEAST_TIMEOUT (2 * SECOND)

struct unclosed {
	size_t count;
	char names[ERROR_MESSAGE_SIZE / 2]; /* As many as fit. */
};

static struct {
	struct timer timer;
	uint64_t timeout;
	uint64_t waited; /* In whole ticks, so that time in which this process did not run counts little. */
	size_t count;
	void (*missed)(const struct error *error);
	const struct control_options *options;
	int fd;
} closing = { .fd = -1 };

static void count_bdev(const struct bdev *bdev, void *context)
{
	struct unclosed *unclosed = context;
	size_t used = strlen(unclosed->names);

	if (used + strlen(bdev->name) + sizeof(", ''") <= sizeof(unclosed->names))
		snprintf(unclosed->names + used, sizeof(unclosed->names) - used, "%s'%s'", used ? ", " : "",
			 bdev->name);
	unclosed->count++;
}

static void look_for_progress(struct timer *timer)
{
	struct unclosed unclosed = { 0 };
	struct error error;

	bdevs_visit_unclosed(count_bdev, &unclosed);
	closing.waited = unclosed.count < closing.count ? 0 : closing.waited + TICK;
	closing.count = unclosed.count;
	if (closing.waited < closing.timeout) {
		reactor_start_timer(runtime_control(), timer, TICK, look_for_progress);
		return;
	}

	unsigned int waited_ms = (unsigned int)(closing.waited / MILLISECOND);

	if (unclosed.count > 0)
		error_format(
			&error, -ETIMEDOUT,
			"a backend has not closed in %u ms, and these bdevs are pending until it has: %s",
			waited_ms, unclosed.names);
	else
		error_format(&error, -ETIMEDOUT, "a backend has not closed in %u ms", waited_ms);
	closing.missed(&error);
}

void closing_watch(uint64_t timeout, void (*missed)(const struct error *error))
{
	closing.timeout = MAX(timeout, LEAST_TIMEOUT);
	closing.missed = missed;
	closing.count = SIZE_MAX;
	reactor_start_timer(runtime_control(), &closing.timer, TICK, look_for_progress);
}

/* A RAM disk only waits for what is on top of it, and its data would not outlast the hand-over. */
static void add_owner(const struct bdev *bdev, void *context)
{
	json_t **keys = context;
	char key[KEY_SIZE];

	if (handover_find(&handover_outgoing, "ram-disk %s", bdev->name))
		return;
	owner_key(bdev->name, key);
	if (json_object_set_new(*keys, key, json_true()) < 0) {
		json_decref(*keys);
		*keys = NULL;
	}
}

json_t *closing_hand_over(struct error *error)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		error_format_errno(error, -errno, "cannot say which backends are still open");
		return NULL;
	}
	closing.fd = ends[0];
	handover_add_descriptor(&handover_outgoing, handover_add(&handover_outgoing, NULL, 0, "closing"),
				ends[1]);
	close(ends[1]);

	json_t *keys = handover_outgoing.failure ? NULL : json_object();

	bdevs_visit_unclosed(add_owner, (void *)&keys);
	if (!keys)
		error_format_errno(error, -ENOMEM, "cannot say which backends are still open");
	return keys;
}

static void look_at_successor(struct timer *timer)
{
	closing.options->linger(channel_has_input(closing.fd));
	reactor_start_timer(runtime_control(), timer, TICK, look_at_successor);
}

void closing_linger(const struct control_options *options)
{
	closing.options = options;
	look_at_successor(&closing.timer);
}

void closing_end(void)
{
	timer_stop(&closing.timer);
	if (closing.fd < 0)
		return;
	log_notice("the old process has closed its last backend");
	close(closing.fd);
	closing.fd = -1;
}
