/* The life of a controller, and its keep-alive timer. */
#include "nvmf/controller.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvme/identify.h"
#include "nvmf/access.h"
#include "nvmf/command/features.h"
#include "nvmf/fence.h"
#include "nvmf/queue.h"
#include "util/cache_line.h"
#include "util/text.h"

/* For a discovery controller whose host sends no Keep Alive. */
#define DISCOVERY_IDLE_LIMIT (120 * SECOND)

/* A timer that is this late shows that the target itself has not run. */
#define PAUSE_THRESHOLD (250 * MILLISECOND)

struct controller *controller_find(const struct subsystem *subsystem, uint16_t cntlid)
{
	list_for_each(struct controller, controller, &subsystem->controllers, link) {
		if (controller->cntlid == cntlid)
			return controller;
	}
	return NULL;
}

struct queue *controller_find_queue(const struct controller *controller, uint16_t qid)
{
	list_for_each(struct queue_info, info, &controller->queues, link) {
		if (info->qid == qid && !info->is_closing && !info->is_authenticating)
			return queue_of_info(info);
	}
	return NULL;
}

static void mark_taken(uint8_t *taken, const struct list *controllers)
{
	list_for_each(struct controller, controller, controllers, link)
		taken[controller->cntlid / 8] |= 1U << controller->cntlid % 8;
}

/* In rotation, so that a late Connect of an old association does not find a new controller. 0 if none. */
static uint16_t pick_cntlid(struct subsystem *subsystem)
{
	const struct subsystem_options *options = &subsystem->options;
	uint8_t taken[NVME_CNTLID_MAX / 8 + 1] = { 0 };

	mark_taken(taken, &subsystem->controllers);
	mark_taken(taken, &subsystem->closing_controllers);
	for (unsigned int left = options->max_cntlid - options->min_cntlid + 1U; left > 0; left--) {
		uint16_t cntlid = subsystem->last_cntlid + 1;

		if (cntlid < options->min_cntlid || cntlid > options->max_cntlid)
			cntlid = options->min_cntlid;
		subsystem->last_cntlid = cntlid;
		if (!(taken[cntlid / 8] & 1U << cntlid % 8))
			return cntlid;
	}
	return 0;
}

/*
 * Traffic does not count (no TBKAS): old commands that trickle in would keep a controller alive for any time
 * after its host has given it up and sent its writes elsewhere. The admin queue's reactor only notes when a
 * Keep Alive came, so this thread may be late.
 */
static void check_keep_alive(struct timer *timer)
{
	struct controller *controller = container_of(timer, struct controller, keep_alive);
	const struct queue *admin = controller->admin;
	uint64_t limit = nvme_instance_expiry(controller->features.keep_alive_ms * MILLISECOND);
	uint64_t now = runtime_control()->now;
	uint64_t last_keep_alive = counter_get(&admin->last_keep_alive);
	/* Authentication has a deadline of its own, and allows no Keep Alive. */
	uint64_t since = admin->info.is_authenticating ? now : MAX(controller->restarted, last_keep_alive);

	if (limit == 0 && controller->subsystem->is_discovery)
		limit = DISCOVERY_IDLE_LIMIT;
	if (limit == 0)
		return;
	if (now < since + limit)
		reactor_start_timer(runtime_control(), timer, since + limit - now, check_keep_alive);
	else if (now > timer->deadline + PAUSE_THRESHOLD)
		controller_close(
			controller, false, LOG_LEVEL_WARNING,
			"Keep Alive expired while this target was paused or starved of CPU; the host may "
			"be healthy");
	else
		controller_close(controller, false, LOG_LEVEL_WARNING,
				 "Keep Alive expired; the host or the network has stopped");
}

/* Linux before 6.7 sends its first Keep Alive only when it has connected all of its queues. */
void controller_note_progress(struct controller *controller)
{
	if (controller->features.keep_alive_ms == 0 || counter_get(&controller->admin->last_keep_alive) == 0)
		controller->restarted = runtime_control()->now;
}

void controller_set_keep_alive(struct controller *controller, uint32_t milliseconds)
{
	uint64_t unit = (uint64_t)controller->options->kas * NVME_KAS_UNIT_MS;
	uint64_t granted = MIN(ROUND_UP(milliseconds, unit), UINT32_MAX);

	if (milliseconds > 0 && milliseconds <= controller->options->min_kato)
		granted = controller->options->min_kato;
	controller->features.keep_alive_ms = (uint32_t)granted;
	controller->restarted = runtime_control()->now;
	controller_check_keep_alive_after(controller, 0);
}

void controller_check_keep_alive_after(struct controller *controller, uint64_t delay)
{
	reactor_start_timer(runtime_control(), &controller->keep_alive, delay, check_keep_alive);
}

static void free_controller(struct controller *controller)
{
	if (controller->fence)
		fence_put(controller->fence);
	events_reset(&controller->events);
	free(controller->errors.entries);
	free(controller->notification_masks);
	free((void *)controller->access);
	free(controller);
}

static struct controller *allocate(struct subsystem *subsystem, const char *hostnqn)
{
	struct controller *controller = calloc(1, sizeof(*controller));
	uint32_t count = subsystem->options.max_namespaces;

	if (!controller)
		return NULL;
	events_init(&controller->events);
	/* Whole cache lines, because reactors read this for every command. */
	controller->access = calloc_lines((size_t)count + 1, 1);
	controller->notification_masks = calloc((size_t)count + 1, 1);
	controller->fence = fence_get(subsystem, hostnqn);
	if (!controller->access || !controller->notification_masks || !controller->fence) {
		free_controller(controller);
		return NULL;
	}
	for (uint32_t i = 0; i < count; i++)
		atomic_init(&controller->access[i], ACCESS_HIDDEN);
	return controller;
}

int controller_create(struct subsystem *subsystem, struct queue *admin, const struct nvme_connect_data *data,
		      uint32_t keep_alive_ms, struct controller **result)
{
	uint16_t cntlid = pick_cntlid(subsystem);

	if (cntlid == 0)
		return -EBUSY;

	struct controller *controller = allocate(subsystem, data->hostnqn);

	if (!controller)
		return -ENOMEM;
	controller->cntlid = cntlid;
	text_copy(controller->hostnqn, sizeof(controller->hostnqn), data->hostnqn);
	memcpy(controller->hostid.bytes, data->hostid, sizeof(data->hostid));
	list_init(&controller->queues);
	controller->subsystem = subsystem;
	controller->listener = subsystem_listener_on(subsystem, admin->port);
	controller->admin = admin;
	controller->options = admin->options;
	list_append(&subsystem->controllers, &controller->link);

	controller->features = features_at_start(subsystem);
	controller_set_keep_alive(controller, keep_alive_ms);
	controller->default_features = controller->features;
	access_update_controller(controller);
	events_reset(&controller->events);
	*result = controller;
	return 0;
}

void controller_close_io_queues(struct controller *controller)
{
	list_for_each(struct queue_info, info, &controller->queues, link) {
		if (info->qid != 0)
			queue_request_close(queue_of_info(info), false);
	}
}

void controller_reset(struct controller *controller)
{
	controller_close_io_queues(controller);
	events_reset(&controller->events);
	controller->is_fatal = false;
	controller->features = controller->default_features;
	memset(controller->notification_masks, 0, controller->subsystem->options.max_namespaces);
	controller_set_keep_alive(controller, controller->features.keep_alive_ms);
	access_update_controller(controller);
}

/* A wrong key was counted when it was refused. A host without one just leaves. */
static void count_closing(const struct controller *controller, bool is_orderly)
{
	if (controller->admin->info.is_authenticating) {
		if (!is_orderly)
			incident_count(TOTAL_DHCHAP_FAILURES);
	} else if (!controller->subsystem->is_discovery) {
		incident_count(is_orderly ? TOTAL_ORDERLY_DISCONNECTS : TOTAL_LOST_CONTROLLERS);
	}
}

void controller_close(struct controller *controller, bool gracefully, enum log_level level,
		      const char *reason)
{
	char peer[NVME_ADDRESS_TEXT_SIZE];

	if (controller->is_closing)
		return;
	log_limited(level, "closing controller %u of %s for host %s at %s: %s", controller->cntlid,
		    controller->subsystem->nqn, controller->hostnqn,
		    nvme_address_format(&controller->admin->info.peer, peer), reason);
	if (level <= LOG_LEVEL_NOTICE || !controller->subsystem->is_discovery)
		incident_note(INCIDENT_DISCONNECTED, &controller->admin->info.peer, controller->hostnqn,
			      controller->subsystem->nqn, reason);
	count_closing(controller, gracefully || level > LOG_LEVEL_NOTICE);
	controller->is_closing = true;
	controller->admin = NULL;
	list_remove(&controller->link);
	list_append(&controller->subsystem->closing_controllers, &controller->link);
	timer_stop(&controller->keep_alive);
	events_reset(&controller->events);
	list_for_each(struct queue_info, info, &controller->queues, link)
		queue_request_close(queue_of_info(info), gracefully);
}

void controller_add_queue(struct controller *controller, struct queue *queue)
{
	list_append(&controller->queues, &queue->info.link);
	controller->io_queue_count += queue->info.qid != 0;
}

void controller_remove_queue(struct controller *controller, struct queue *queue)
{
	struct subsystem *subsystem = controller->subsystem;

	controller->io_queue_count -= queue->info.qid != 0;
	list_remove(&queue->info.link);
	if (!list_is_empty(&controller->queues))
		return;
	list_remove(&controller->link);
	free_controller(controller);
	subsystem_settle(subsystem);
}
