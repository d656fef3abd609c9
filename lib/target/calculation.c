/* The line in front of the worker pool. */
#include "target/calculation.h"

#include "reactor/runtime.h"

#define MAX_RUNNING 2

static struct list waiting = LIST_INITIALIZER(waiting);
static unsigned int running;

static void run(struct work *work)
{
	struct calculation *calculation = container_of(work, struct calculation, work);

	calculation->run(calculation);
}

static void start_next(void);

static void finish(struct work *work)
{
	struct calculation *calculation = container_of(work, struct calculation, work);

	running--;
	start_next();
	calculation->done(calculation);
}

static void start_next(void)
{
	if (running == MAX_RUNNING || list_is_empty(&waiting))
		return;
	running++;
	work_submit(runtime_control(), &list_pop(&waiting, struct calculation, link)->work, run, finish);
}

void calculation_submit(struct calculation *calculation)
{
	list_append(&waiting, &calculation->link);
	start_next();
}

void calculations_cancel(const struct queue *queue)
{
	list_for_each_safe(struct calculation, calculation, &waiting, link) {
		if (calculation->queue == queue) {
			list_remove(&calculation->link);
			calculation->done(calculation);
		}
	}
}
