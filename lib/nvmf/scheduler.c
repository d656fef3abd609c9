/*
 * A queue's load is its share of its reactor's busy time, by the time that its transport has spent on it. A
 * move must lower the higher of the two reactors' loads by a margin, so a steady load comes to rest. A
 * poll-mode reactor batches more when it is busier, which makes such forecasts rough. So a queue also stays
 * twice as long after each move.
 */
#include "nvmf/scheduler.h"

#include "nvmf/host_stats.h"
#include "nvmf/queue.h"

#define MARGIN 0.15
#define PERIODS_OVER_LIMIT 2 /* The first only starts the measuring. */
#define FIRST_REST SECOND
#define LONGEST_REST (256 * SECOND)
#define IDLE_BEFORE_STOP (3 * SECOND)

static struct {
	struct scheduler_options options;
	bool is_suspended;
	bool is_stopped;
	atomic_bool is_awake; /* Its timer runs, or `wake` is on its way. It stays set while the scheduler is
				 off. */
	bool has_woken;	      /* `wake` has come. */
	struct message wake;
	struct timer tick;
	uint64_t last_tick;
	uint64_t last_io;
} scheduler;

/* Returns whether any reactor has completed I/O. */
static bool sample_groups(uint64_t elapsed)
{
	bool has_io = false;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct poll_group *group = groups_at(i);
		struct group_load *load = &group->load;
		uint64_t busy = counter_get(&group->reactor->busy_time);
		uint64_t completed = counter_get(&group->reactor->completed_io);

		load->busy = elapsed ? MIN((double)(busy - load->busy_before) / (double)elapsed, 1.0) : 0;
		load->busy_before = busy;
		has_io |= completed != load->completed_before;
		load->completed_before = completed;
		load->queue_time = 0;
		if (elapsed && load->busy * 100 >= scheduler.options.core_limit &&
		    group->queues.current_io_qpairs > 1)
			load->periods_over_limit++;
		else
			load->periods_over_limit = 0;
		atomic_store_explicit(&group->measures_cost, load->periods_over_limit > 0,
				      memory_order_relaxed);
	}
	return has_io;
}

static void sample_queues(void)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct poll_group *group = groups_at(i);
		uint64_t time = counter_get(&group->shared_time);

		group->load.queue_time += time - group->load.shared_time_before;
		group->load.shared_time_before = time;
	}
	list_for_each(struct queue, queue, host_stats_queues(), host_stats_link) {
		struct queue_cost *cost = &queue->cost;
		uint64_t time = counter_get(&cost->time);

		cost->in_period = time - cost->time_before;
		cost->time_before = time;
		queue->group->load.queue_time += cost->in_period;
	}
}

/* A queue keeps its NUMA node, which was chosen for its NIC. */
static struct poll_group *idlest_beside(const struct poll_group *from)
{
	struct poll_group *best = NULL;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct poll_group *group = groups_at(i);

		if (group != from && group->takes_connections &&
		    group->reactor->numa_node == from->reactor->numa_node &&
		    (!best || group->load.busy < best->load.busy))
			best = group;
	}
	return best;
}

static double load_of(const struct queue *queue)
{
	return queue->cost.in_period ? queue->group->load.per_queue_time * (double)queue->cost.in_period : 0;
}

/* The queue whose move evens the two out most, and leaves `to` clearly less busy than `from` is now. */
static struct queue *choose_queue(const struct poll_group *from, const struct poll_group *to, uint64_t now)
{
	double gap = from->load.busy - to->load.busy;
	struct queue *best = NULL;
	double best_gain = 0;

	list_for_each(struct queue, queue, host_stats_queues(), host_stats_link) {
		if (queue->group != from || queue_move_refusal(queue) || now < queue->cost.rests_until)
			continue;

		double load = load_of(queue);
		double gain = MIN(load, gap - load);

		if (gap - load >= MARGIN && gain > best_gain) {
			best = queue;
			best_gain = gain;
		}
	}
	return best;
}

static void start_rest(struct queue_cost *cost, uint64_t now)
{
	bool has_moved_lately = cost->rest && now < cost->rests_until + LONGEST_REST;

	cost->rest = has_moved_lately ? MIN(2 * cost->rest, LONGEST_REST) : FIRST_REST;
	cost->rests_until = now + cost->rest;
}

/* Many light queues go together, so that a crowd is spread as quickly as two heavy ones. */
static void relieve(struct poll_group *from, uint64_t now)
{
	const unsigned int most_moves = 32;

	from->load.per_queue_time = from->load.busy / (double)from->load.queue_time;
	for (unsigned int moves = 0; moves < most_moves; moves++) {
		struct poll_group *to = idlest_beside(from);
		struct queue *queue = to ? choose_queue(from, to, now) : NULL;

		/* A queue that is all but idle is not worth its pause. */
		if (!queue || load_of(queue) * (double)from->queues.current_io_qpairs < MARGIN)
			return;
		log_info("moving queue %u of controller %u of %s from core %d to core %d", queue->info.qid,
			 queue->controller->cntlid, queue->controller->subsystem->nqn, from->reactor->core,
			 to->reactor->core);
		from->load.busy -= load_of(queue);
		to->load.busy += load_of(queue);
		from->load.periods_over_limit = to->load.periods_over_limit = 0;
		start_rest(&queue->cost, now);
		queue_move(queue, to, NULL, NULL);
	}
}

static void balance(uint64_t now)
{
	bool has_sampled = false;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		struct poll_group *group = groups_at(i);

		if (group->load.periods_over_limit == 0)
			continue;
		if (!has_sampled)
			sample_queues();
		has_sampled = true;
		if (group->load.periods_over_limit >= PERIODS_OVER_LIMIT && group->load.queue_time > 0 &&
		    !scheduler.is_suspended)
			relieve(group, now);
	}
}

static void fall_asleep(void)
{
	scheduler.has_woken = false;
	scheduler.is_awake = false;
}

static void tick(struct timer *timer)
{
	uint64_t now = clock_now();

	if (sample_groups(now - scheduler.last_tick))
		scheduler.last_io = now;
	scheduler.last_tick = now;
	balance(now);
	if (now - scheduler.last_io < IDLE_BEFORE_STOP)
		reactor_start_timer(runtime_control(), timer, scheduler.options.period, tick);
	else
		fall_asleep();
}

/* With enable_placement_id, the operator has said which reactor a connection belongs on. */
static void restart(void)
{
	timer_stop(&scheduler.tick);
	if (scheduler.is_stopped)
		return;
	sample_groups(0);
	if (!scheduler.options.period || runtime_reactor_count() == 1 ||
	    target_options()->placement != PLACEMENT_NONE)
		return;
	scheduler.last_tick = scheduler.last_io = clock_now();
	reactor_start_timer(runtime_control(), &scheduler.tick, scheduler.options.period, tick);
}

static void on_wake(struct message *message)
{
	scheduler.has_woken = true;
	restart();
}

void scheduler_wake(void)
{
	if (!atomic_load_explicit(&scheduler.is_awake, memory_order_relaxed) &&
	    !atomic_exchange(&scheduler.is_awake, true))
		reactor_send(runtime_control(), &scheduler.wake, on_wake);
}

void scheduler_configure(const struct scheduler_options *options)
{
	scheduler.options = *options;
	if (scheduler.has_woken)
		restart();
}

void scheduler_suspend(bool is_suspended)
{
	scheduler.is_suspended = is_suspended;
}

void scheduler_stop(void)
{
	scheduler.is_stopped = true;
	timer_stop(&scheduler.tick);
}
