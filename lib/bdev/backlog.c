/*
 * Which bdevs have I/O that waits for the rate limit of a bdev below them. A child I/O does not name its
 * parent, and only the control thread may follow the claims, so that marks whatever lies on a bdev whose
 * limit has a backlog.
 */
#include "bdev/core.h"
#include "bdev/stack.h"
#include "reactor/runtime.h"

static struct {
	_Atomic uint64_t number; /* Of the last that has ended. Older marks do not count. */
	atomic_bool is_requested;
	struct message message;
	struct list limited; /* struct bdev_core */
} survey = { .number = 1, .limited = LIST_INITIALIZER(survey.limited) };

void bdev_note_limits(struct bdev *bdev)
{
	list_remove_if_linked(&bdev->core->limited_link);
	if (bdev->is_throttled)
		list_append(&survey.limited, &bdev->core->limited_link);
}

static void mark_stacked(const struct bdev *base, unsigned int reactor, uint64_t number)
{
	for (const struct bdev *upper = NULL; (upper = bdev_next_stacked(base, upper));) {
		if (atomic_exchange(&upper->core->reactors[reactor].limited_in_survey, number) != number)
			mark_stacked(upper, reactor, number);
	}
}

void bdevs_survey_backlogs(void)
{
	uint64_t number = survey.number + 1;

	list_for_each(struct bdev_core, core, &survey.limited, limited_link) {
		for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
			const struct bdev_channel *channel = core->reactors[i].channel;

			if (channel && counter_get(&channel->core->throttled_ios) > 0)
				mark_stacked(core->bdev, i, number);
		}
	}
	survey.number = number;
}

static void run_survey(struct message *message)
{
	survey.is_requested = false;
	bdevs_survey_backlogs();
}

void bdevs_request_survey(void)
{
	if (!atomic_exchange(&survey.is_requested, true))
		reactor_send(runtime_control(), &survey.message, run_survey);
}

bool bdev_is_limited_below(const struct bdev_channel *channel)
{
	uint64_t number = survey.number;

	return channel->bdev->core->reactors[channel->reactor->index].limited_in_survey >= number;
}
