/*
 * Pausing the connections, and saving them. The saving happens while the reactors are halted, so it sees one
 * moment of all threads, and changes nothing until it has succeeded.
 */
#include <errno.h>

#include "nvme/identify.h"
#include "nvmf/handover/handover.h"
#include "nvmf/handover/records.h"
#include "nvmf/port.h"
#include "nvmf/request.h"
#include "reactor/halt.h"

/* How long the pause lasts for a host that has not acknowledged data which was sent without a copy. */
#define ZERO_COPY_ACK_TIMEOUT (100 * MILLISECOND)

struct saving {
	bool waits_for_hosts;
	bool is_done;
	struct handover_counts *counts;
	struct error *error;
};

/* A reactor that hangs may still have those of an upgrade that was given up. */
static atomic_uint messages_under_way;

#define for_each_queue(queue)                                      \
	list_for_each(struct port, its_port, target_ports(), link) \
		list_for_each(struct queue, queue, &its_port->queues, port_link)

const char *queue_handover_refusal(const struct queue *queue)
{
	if (!queue->ops->save)
		return "RDMA";
	if (queue->tls_peer)
		return "TLS";
	return queue->info.is_authenticating ? "it is still authenticating" : NULL;
}

bool target_has_handshakes(void)
{
	for_each_queue(queue) {
		if (!queue->info.is_closing && !queue->tls_peer && queue->ops->save &&
		    (queue->info.is_authenticating || queue->authentication))
			return true;
	}
	return false;
}

static void on_pause(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, handover.pause);

	if (!queue->is_closing)
		queue->ops->pause(queue, false);
	messages_under_way--;
}

static void on_resume(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, handover.resume);

	if (!queue->is_closing)
		queue->ops->resume(queue);
	messages_under_way--;
}

int target_pause(struct error *error)
{
	if (messages_under_way > 0)
		return error_set(error, -EBUSY, "a reactor has not answered since the last attempt");
	for_each_queue(queue) {
		/* Until it is connected, a TLS connection may be on its way through other threads. */
		if (queue->info.is_closing || !queue->ops->pause ||
		    (queue->tls_peer && !queue->is_established))
			continue;
		queue->handover.is_paused = true;
		messages_under_way++;
		reactor_send(queue->reactor, &queue->handover.pause, on_pause);
	}
	return 0;
}

void target_resume(void)
{
	for_each_queue(queue) {
		if (queue->handover.is_paused && !queue->info.is_closing) {
			messages_under_way++;
			reactor_send(queue->reactor, &queue->handover.resume, on_resume);
		}
		queue->handover.is_paused = false;
	}
}

/* Records */

static void write_controller(const struct controller *controller, struct handover_writer *writer)
{
	const struct events *events = &controller->events;
	struct controller_record record = {
		.hostid = controller->hostid,
		.restarted = controller->restarted,
		.ana_changes = controller->ana_changes,
		.errors = controller->errors.count,
		.notifications_ever = events->notifications_ever,
		.cc = controller->cc,
		.masks = controller->subsystem->options.max_namespaces,
		.pending_events = events->pending,
		.reported_events = events->reported,
		.changed_count = events->changed_count,
		.cntlid = controller->cntlid,
		.notifications = (uint8_t)events->notification_count,
		.is_fatal = controller->is_fatal,
		.is_reset = controller->is_reset,
		.has_error_log = controller->errors.entries != NULL,
		.has_changed_list = events->changed != NULL,
	};

	memcpy(record.subnqn, controller->subsystem->nqn, sizeof(record.subnqn));
	memcpy(record.hostnqn, controller->hostnqn, sizeof(record.hostnqn));
	COPY_FEATURES(record.features, controller->features);
	COPY_FEATURES(record.default_features, controller->default_features);
	handover_write(writer, &record, sizeof(record));
	handover_write(writer, controller->notification_masks, record.masks);
	if (controller->errors.entries)
		handover_write(writer, controller->errors.entries,
			       ERROR_LOG_ENTRIES * sizeof(*controller->errors.entries));
	if (events->changed)
		handover_write(writer, events->changed, sizeof(*events->changed));
	list_for_each(struct notification, notification, &events->notifications, link)
		handover_write(writer, &notification->log, sizeof(notification->log));
}

static void write_queue(const struct queue *queue, const struct queue_record *record,
			const char *const keys[2], struct handover_writer *writer)
{
	handover_write(writer, record, sizeof(*record));
	for (int i = 0; i < 2; i++)
		handover_write(writer, keys[i], record->key_name_lengths[i]);
	if (queue->controller && queue->info.qid == 0)
		write_controller(queue->controller, writer);
}

static void convert_address(union socket_address *converted, const struct nvme_address *address)
{
	struct error error;

	if (socket_address_from_nvme(converted, address, &error) < 0)
		handover_outgoing.failure = error.code;
}

static void save_queue(struct queue *queue, struct handover_counts *counts)
{
	const char *const keys[] = { keyring_name(queue->dhchap_keys.host),
				     keyring_name(queue->dhchap_keys.controller) };
	struct queue_record record = {
		.last_keep_alive = counter_get(&queue->last_keep_alive),
		.core = queue->reactor->core,
		.sq_size = queue->sq_size,
		.sq_head = queue->sq_head,
		.user = queue->user,
		.qid = queue->qid,
		.is_connected = queue->controller != NULL,
		.has_flow_control = queue->has_flow_control,
		.has_user = queue->has_user,
		.hash = (uint8_t)queue->info.hash,
		.group = (uint8_t)queue->info.group,
		.key_name_lengths = { (uint8_t)strlen(keys[0]), (uint8_t)strlen(keys[1]) },
	};
	struct handover_writer writer = { 0 };

	convert_address(&record.port, &queue->port->address);
	convert_address(&record.local, &queue->info.local);
	convert_address(&record.peer, &queue->info.peer);
	write_queue(queue, &record, keys, &writer);
	queue->ops->save(queue, &writer);

	struct handover_item *item =
		handover_add(&handover_outgoing, NULL, writer.size, "queue %u", counts->kept++);

	if (!item)
		return;
	writer = (struct handover_writer){ .next = item->data };
	write_queue(queue, &record, keys, &writer);
	item->fd = queue->ops->save(queue, &writer);
	item->is_lent = true;
	queue->handover.is_saved = true;
}

static bool can_save(const struct queue *queue)
{
	return !queue->info.is_closing && !queue->is_closing && !queue_handover_refusal(queue) &&
	       queue->ops->readiness(queue) == QUEUE_IS_READY;
}

static void save_namespace(const struct namespace *ns)
{
	const struct reservation_state *state = &ns->reservation.state;
	size_t registrants = state->count * sizeof(state->registrants[0]);
	struct namespace_record record = {
		.bdev_uuid = ns->bdev->uuid,
		.uuid = ns->options.uuid,
		.block_count = ns->bdev->block_count,
		.holder = state->holder,
		.generation = state->generation,
		.type = (uint8_t)state->type,
		.persists = state->persists,
		.registrants = (uint16_t)state->count,
	};
	struct handover_item *item = handover_add(&handover_outgoing, NULL, sizeof(record) + registrants,
						  "namespace %u %s", ns->options.nsid, ns->subsystem->nqn);

	if (!item)
		return;
	memcpy(record.nguid, ns->options.nguid, sizeof(record.nguid));
	memcpy(record.eui64, ns->options.eui64, sizeof(record.eui64));
	memcpy(item->data, &record, sizeof(record));
	memcpy(item->data + sizeof(record), state->registrants, registrants);
}

static void save_subsystem(const struct subsystem *subsystem, struct handover_counts *counts)
{
	struct subsystem_record record = { subsystem->created, subsystem->retired, subsystem->last_cntlid };

	list_for_each(struct namespace, ns, &subsystem->namespaces, link) {
		namespace_add_smart_totals(ns, &record.smart);
		save_namespace(ns);
	}
	handover_add(&handover_outgoing, &record, sizeof(record), "subsystem %s", subsystem->nqn);
	list_for_each(struct controller, controller, &subsystem->controllers, link) {
		if (!can_save(controller->admin))
			continue;
		list_for_each(struct queue_info, info, &controller->queues, link) {
			if (can_save(queue_of_info(info)))
				save_queue(queue_of_info(info), counts);
		}
	}
}

static void save_limits(const struct transport *transport)
{
	const struct transport_options *options = &transport->options;
	struct transport_record record = {
		options->max_queue_depth,      options->max_io_qpairs_per_ctrlr,
		options->in_capsule_data_size, options->max_io_size,
		options->max_aq_depth,	       options->masked_oncs,
		options->masked_fuses,
	};

	handover_add(&handover_outgoing, &record, sizeof(record), "transport %s",
		     nvme_trtype_name(transport->trtype));
}

static void save_all(struct handover_counts *counts)
{
	struct target_record record = { .discovery_generation = discovery_generation() };

	*counts = (struct handover_counts){ 0 };
	memcpy(record.instance, target_instance()->uuid, sizeof(record.instance));
	handover_add(&handover_outgoing, &record, sizeof(record), "target");
	list_for_each(struct subsystem, subsystem, target_subsystems(), link)
		save_subsystem(subsystem, counts);
	for_each_queue(queue) {
		if (!queue->controller && can_save(queue))
			save_queue(queue, counts);
		counts->closed += !queue->handover.is_saved && !queue->info.is_closing;
	}
	if (counts->kept > 0)
		save_limits(transport_find(NVME_TRTYPE_TCP));
	/* The reservations of namespaces that have been pending since an earlier upgrade. */
	list_for_each(struct handover_item, item, &handover_incoming.items, link)
		handover_add(&handover_outgoing, item->data, item->size, "%s", item->name);
}

/* The halt */

static int check_quiet(const struct saving *saving, struct error *error)
{
	char peer[NVME_ADDRESS_TEXT_SIZE];

	for_each_queue(queue) {
		if (!queue->handover.is_paused || queue->is_closing)
			continue;

		enum queue_readiness readiness = queue->ops->readiness(queue);

		if (readiness == QUEUE_HAS_STARTED_COMMANDS ||
		    (readiness == QUEUE_WAITS_FOR_HOST && saving->waits_for_hosts))
			return error_set(
				error, -EAGAIN, "a command of the host at %s on %s is still in its backend",
				nvme_address_format(&queue->info.peer, peer),
				queue->controller ? queue->controller->subsystem->nqn : "no subsystem");
	}
	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		list_for_each(struct namespace, ns, &subsystem->namespaces, link) {
			if (reservation_is_busy(&ns->reservation))
				return error_set(error, -EAGAIN, "a reservation of %s is still being changed",
						 subsystem->nqn);
		}
	}
	return 0;
}

static void save_if_quiet(void *context)
{
	struct saving *saving = context;

	if (check_quiet(saving, saving->error) < 0)
		return;
	save_all(saving->counts);
	saving->is_done = !handover_outgoing.failure;
	if (saving->is_done)
		return;
	error_format_errno(saving->error, handover_outgoing.failure, "cannot save the connections");
	for_each_queue(queue)
		queue->handover.is_saved = false;
}

/* Before the reactor can start a command that the new process will start too, or send what that will send. */
static void close_own_queues(struct reactor *reactor, void *context)
{
	if (!((const struct saving *)context)->is_done)
		return;
	for_each_queue(queue) {
		if (queue->reactor != reactor || !queue->ops->abandon)
			continue;
		if (queue->handover.is_paused)
			queue_close(queue, LOG_LEVEL_DEBUG, "the target is being upgraded");
		/* All hosts would wait while one does not read its last answers. */
		if (queue->is_closing)
			queue->ops->abandon(queue);
	}
}

int target_save(uint64_t waited, uint64_t timeout, struct handover_counts *counts, struct error *error)
{
	static const struct halt_steps steps = { .halted = save_if_quiet, .after = close_own_queues };
	struct saving saving = { waited < MIN(ZERO_COPY_ACK_TIMEOUT, timeout / 2), false, counts, error };

	if (!reactors_halt(&steps, &saving, timeout))
		return error_set(error, -ETIMEDOUT, "a reactor does not answer");
	if (!saving.is_done)
		return error->code;
	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		list_for_each_safe(struct controller, controller, &subsystem->controllers, link)
			controller_close(controller, false,
					 controller->admin->handover.is_saved ? LOG_LEVEL_DEBUG
									      : LOG_LEVEL_NOTICE,
					 "the target is being upgraded");
	}
	return 0;
}
