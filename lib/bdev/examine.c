/* A new bdev goes from one examiner to the next, under a reference. */
#include "bdev/examine.h"

#include "bdev/core.h"

static struct list examiners = LIST_INITIALIZER(examiners);
static bool (*filter)(const struct bdev *bdev);
static void (*all_examined)(void);
static unsigned int examinations;

void bdev_add_examiner(struct bdev_examiner *examiner)
{
	list_append(&examiners, &examiner->link);
}

void bdev_remove_examiner(struct bdev_examiner *examiner)
{
	assert(examinations == 0);
	list_remove(&examiner->link);
}

void bdev_set_examine_filter(bool (*may_examine)(const struct bdev *bdev))
{
	filter = may_examine;
}

void bdev_on_all_examined(void (*callback)(void))
{
	all_examined = callback;
}

bool bdev_is_examining(void)
{
	list_for_each(struct bdev_examiner, examiner, &examiners, link) {
		if (examiner->is_busy && examiner->is_busy())
			return true;
	}
	return examinations > 0;
}

bool bdev_may_examine(const struct bdev *bdev)
{
	return !bdev->core->deleted && !bdev->claim && (!bdev->skips_examine || bdev->must_examine) &&
	       (!filter || filter(bdev));
}

static void ask_next_examiner(struct task *task)
{
	struct bdev_core *core = container_of(task, struct bdev_core, examine);
	struct bdev *bdev = core->bdev;

	core->examiner = core->examiner->next;
	if (core->examiner != &examiners && bdev_may_examine(bdev)) {
		const struct bdev_examiner *examiner =
			container_of(core->examiner, struct bdev_examiner, link);

		examiner->examine(examiner, bdev);
		return;
	}
	core->examiner = NULL;
	if (core->examines_again)
		bdev_start_examining(bdev);
	core->examines_again = false;
	bdev_put(bdev);
	if (--examinations == 0 && all_examined)
		all_examined();
}

void bdev_examine_done(struct bdev *bdev)
{
	assert(bdev->core->examiner && !list_is_linked(&bdev->core->examine.link));
	reactor_defer(runtime_control(), &bdev->core->examine);
}

void bdev_start_examining(struct bdev *bdev)
{
	if (list_is_empty(&examiners))
		return;
	examinations++;
	bdev_get(bdev);
	bdev->core->examiner = &examiners;
	bdev->core->examine.run = ask_next_examiner;
	reactor_defer(runtime_control(), &bdev->core->examine);
}

void bdev_examine(struct bdev *bdev)
{
	bdev->must_examine = true;
	if (bdev->core->examiner)
		bdev->core->examines_again = true;
	else
		bdev_start_examining(bdev);
}
