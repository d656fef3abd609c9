/* Putting the hosts' state back on the restored configuration. Every record is checked as if a peer had sent
 * it. */
#include <errno.h>
#include <stdlib.h>

#include "nvme/identify.h"
#include "nvme/registers.h"
#include "nvmf/access.h"
#include "nvmf/handover/handover.h"
#include "nvmf/handover/records.h"
#include "nvmf/host_access.h"
#include "nvmf/port.h"
#include "nvmf/request.h"
#include "nvmf/shutdown.h"

/* A Keep Alive that came during the pause must be read before its controller is judged. */
#define FIRST_KEEP_ALIVE_CHECK (100 * MILLISECOND)

static int damaged(struct error *error)
{
	return error_set(error, -EBADMSG, "its record is damaged");
}

void transport_fit_hosts(enum nvme_trtype trtype, struct transport_options *options)
{
	const struct transport_record *told = handover_record(
		handover_find(&handover_incoming, "transport %s", nvme_trtype_name(trtype)), sizeof(*told));

	if (!told)
		return;
	if (told->max_queue_depth > options->max_queue_depth ||
	    told->max_io_qpairs_per_ctrlr > options->max_io_qpairs_per_ctrlr ||
	    told->in_capsule_data_size > options->in_capsule_data_size ||
	    told->max_io_size > options->max_io_size || told->max_aq_depth > options->max_aq_depth ||
	    (options->masked_oncs & ~told->masked_oncs) || (options->masked_fuses & ~told->masked_fuses))
		log_warning(
			"connected hosts rely on the %s transport's limits, so lower ones wait for a restart",
			nvme_trtype_name(trtype));
	options->max_queue_depth = MAX(options->max_queue_depth, told->max_queue_depth);
	options->max_io_qpairs_per_ctrlr =
		MAX(options->max_io_qpairs_per_ctrlr, told->max_io_qpairs_per_ctrlr);
	options->in_capsule_data_size = MAX(options->in_capsule_data_size, told->in_capsule_data_size);
	options->max_io_size = MAX(options->max_io_size, told->max_io_size);
	options->max_aq_depth = MAX(options->max_aq_depth, told->max_aq_depth);
	options->masked_oncs &= told->masked_oncs;
	options->masked_fuses &= told->masked_fuses;
}

/* Namespaces */

/* NULL unless it is whole, and is of this very disk. */
static struct handover_item *find_namespace(const struct subsystem *subsystem, uint32_t nsid,
					    const struct bdev *bdev)
{
	struct handover_item *item =
		handover_find(&handover_incoming, "namespace %u %s", nsid, subsystem->nqn);

	if (!item || item->size < sizeof(struct namespace_record))
		return NULL;

	const struct namespace_record *record = (const void *)item->data;
	bool is_whole = record->registrants <= RESERVATION_MAX_REGISTRANTS &&
			item->size == sizeof(*record) + record->registrants * sizeof(struct registrant) &&
			record->type <= NVME_RTYPE_EXCLUSIVE_ACCESS_ALL_REGISTRANTS;

	return is_whole && uuid_equal(&record->bdev_uuid, &bdev->uuid) ? item : NULL;
}

void namespace_take_over_options(const struct subsystem *subsystem, const struct bdev *bdev,
				 struct namespace_options *options)
{
	const struct handover_item *item = find_namespace(subsystem, options->nsid, bdev);
	const struct namespace_record *record = item ? (const void *)item->data : NULL;

	if (!record)
		return;
	options->uuid = record->uuid;
	memcpy(options->nguid, record->nguid, sizeof(options->nguid));
	memcpy(options->eui64, record->eui64, sizeof(options->eui64));
}

void namespace_take_over_state(struct namespace *ns)
{
	struct handover_item *item = find_namespace(ns->subsystem, ns->options.nsid, ns->bdev);

	if (!item)
		return;

	const struct namespace_record *record = (const void *)item->data;
	struct reservation_state state = {
		.generation = record->generation,
		.type = (enum nvme_reservation_type)record->type,
		.holder = record->holder,
		.persists = record->persists && ns->options.ptpl_file,
		.count = record->registrants,
	};

	memcpy(state.registrants, record + 1, item->size - sizeof(*record));
	if (state.type == NVME_RTYPE_NONE || reservation_find(&state, &state.holder) ||
	    (state.type >= NVME_RTYPE_WRITE_EXCLUSIVE_ALL_REGISTRANTS && state.count > 0))
		ns->reservation.state = state;
	ns->is_known_to_hosts = record->block_count == ns->bdev->block_count;
	handover_remove(&handover_incoming, item);
}

/* Controllers */

static bool read_copy(struct handover_reader *reader, void **copy, size_t size)
{
	*copy = malloc(size);
	return *copy && handover_read(reader, *copy, size);
}

static bool read_logs(struct controller *controller, const struct controller_record *record,
		      struct handover_reader *reader)
{
	struct events *events = &controller->events;

	if (!handover_read(reader, controller->notification_masks, record->masks) ||
	    (record->has_error_log && !read_copy(reader, (void **)&controller->errors.entries,
						 ERROR_LOG_ENTRIES * sizeof(*controller->errors.entries))) ||
	    (record->has_changed_list &&
	     !read_copy(reader, (void **)&events->changed, sizeof(*events->changed))))
		return false;
	controller->errors.count = record->has_error_log ? record->errors : 0;
	events->changed_count = record->changed_count;
	for (unsigned int i = 0; i < record->notifications; i++) {
		struct notification *notification = calloc(1, sizeof(*notification));

		if (!notification)
			return false;
		list_append(&events->notifications, &notification->link);
		events->notification_count++;
		if (!handover_read(reader, &notification->log, sizeof(notification->log)))
			return false;
	}
	return true;
}

static void restore_registers(struct controller *controller, const struct controller_record *record)
{
	controller->cc = record->cc;
	controller->is_fatal = record->is_fatal;
	controller->is_reset = record->is_reset;
	controller->ana_changes = record->ana_changes;
	controller->events.pending = record->pending_events;
	controller->events.reported = record->reported_events;
	controller->events.notifications_ever = record->notifications_ever;
	COPY_FEATURES(controller->features, record->features);
	COPY_FEATURES(controller->default_features, record->default_features);
	access_update_controller(controller);
	if (controller->cc & NVME_CC_SHN)
		shutdown_start(controller);
	/* It expires when it would have, since its host counts on that before it sends a write elsewhere. */
	controller->restarted = MIN(record->restarted, runtime_control()->now);
	controller_check_keep_alive_after(controller, FIRST_KEEP_ALIVE_CHECK);
}

static size_t size_of_logs(const struct controller_record *record)
{
	return record->masks +
	       (record->has_error_log ? ERROR_LOG_ENTRIES * sizeof(struct nvme_log_error_entry) : 0) +
	       (record->has_changed_list ? sizeof(struct nvme_log_changed_namespaces) : 0) +
	       record->notifications * sizeof(struct nvme_log_reservation_notification);
}

/* What precedes the transport's records in a queue's item. */
struct saved_queue {
	struct queue_record record;
	char keys[2][KEY_NAME_SIZE];
	struct port *port;
	struct controller_record controller;
	struct subsystem *subsystem; /* NULL unless it is an admin queue. */
	struct handover_reader logs;
};

static int read_controller(struct saved_queue *saved, struct handover_reader *reader, struct error *error)
{
	struct controller_record *record = &saved->controller;

	if (!handover_read(reader, record, sizeof(*record)) ||
	    nvme_nqn_check_text(record->hostnqn, error) < 0 || nvme_nqn_check_text(record->subnqn, error) < 0)
		return damaged(error);
	saved->logs =
		(struct handover_reader){ handover_skip(reader, size_of_logs(record)), size_of_logs(record) };

	struct subsystem *subsystem = saved->subsystem = subsystem_find(record->subnqn);

	if (!subsystem || (!subsystem->is_discovery && !subsystem_listener_on(subsystem, saved->port)))
		return error_set(error, -ENOENT, "subsystem %s or its listener is missing", record->subnqn);
	if (!saved->logs.next || record->masks != subsystem->options.max_namespaces ||
	    record->cntlid < subsystem->options.min_cntlid ||
	    record->cntlid > subsystem->options.max_cntlid || controller_find(subsystem, record->cntlid))
		return damaged(error);
	return 0;
}

static int restore_controller(struct saved_queue *saved, struct queue *admin, struct controller **controller,
			      struct error *error)
{
	const struct controller_record *record = &saved->controller;
	struct nvme_connect_data data = { 0 };

	memcpy(data.hostnqn, record->hostnqn, MIN(sizeof(data.hostnqn), sizeof(record->hostnqn)));
	memcpy(data.hostid, record->hostid.bytes, sizeof(data.hostid));
	/* IDs are given out in rotation, so this one is next. */
	saved->subsystem->last_cntlid = record->cntlid - 1;
	if (controller_create(saved->subsystem, admin, &data, 0, controller) < 0)
		return error_set_errno(error, -ENOMEM, "cannot make its controller");
	queue_attach(admin, *controller, 0);
	if ((*controller)->cntlid != record->cntlid)
		return damaged(error);
	restore_registers(*controller, record);
	if (!read_logs(*controller, record, &saved->logs))
		return error_set_errno(error, -ENOMEM, "cannot make its controller");
	list_for_each(struct namespace, ns, &saved->subsystem->namespaces, link) {
		if (!ns->is_known_to_hosts && access_is_visible(*controller, ns))
			event_namespace_changed(*controller, ns->options.nsid);
	}
	return 0;
}

/* Queues */

static bool is_ip(const union socket_address *address)
{
	return address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;
}

static int read_queue(struct saved_queue *saved, const struct controller *controller,
		      struct handover_reader *reader, struct error *error)
{
	struct queue_record *record = &saved->record;
	struct nvme_address address;

	if (!handover_read(reader, record, sizeof(*record)) ||
	    !handover_read(reader, saved->keys[0], record->key_name_lengths[0]) ||
	    !handover_read(reader, saved->keys[1], record->key_name_lengths[1]) || !is_ip(&record->port) ||
	    !is_ip(&record->local) || !is_ip(&record->peer) || record->sq_head >= MAX(record->sq_size, 1) ||
	    record->hash > NVME_AUTH_SHA512 || record->group > NVME_AUTH_FFDHE8192)
		return damaged(error);
	socket_address_to_nvme(&record->port, NVME_TRTYPE_TCP, &address);
	saved->port = port_find(&address);
	if (!saved->port || saved->port->is_secure)
		return error_set(error, -ENOENT, "nothing listens on port %s of %s", address.trsvcid,
				 address.traddr);
	if (!record->is_connected)
		return record->qid == 0 ? 0 : damaged(error);
	if (record->qid == 0)
		return read_controller(saved, reader, error);
	if (!controller || controller->is_closing)
		return error_set(error, -ENOENT, "its controller is missing");
	return controller->subsystem->is_discovery || controller_find_queue(controller, record->qid)
		       ? damaged(error)
		       : 0;
}

static struct poll_group *choose_group(int core)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		if (runtime_reactor(i)->core == core && groups_at(i)->takes_connections)
			return groups_at(i);
	}
	return groups_choose(-1);
}

static void fill_queue(struct queue *queue, const struct saved_queue *saved)
{
	const struct queue_record *record = &saved->record;

	queue_register(queue, saved->port, &record->local, &record->peer, choose_group(record->core));
	queue->qid = record->qid;
	queue->sq_size = record->sq_size;
	queue->sq_head = record->sq_head;
	queue->has_flow_control = record->has_flow_control;
	counter_set(&queue->last_keep_alive, MIN(record->last_keep_alive, runtime_control()->now));
	queue->has_user = record->has_user;
	queue->user = record->user;
	queue->info.hash = (enum nvme_auth_hash)record->hash;
	queue->info.group = (enum nvme_auth_group)record->group;
	queue->dhchap_keys =
		(struct dhchap_serials){ keyring_serial(saved->keys[0]), keyring_serial(saved->keys[1]) };
	queue->handover.is_paused = true;
}

static int connect_queue(struct queue *queue, struct saved_queue *saved, struct controller **controller,
			 struct error *error)
{
	if (saved->subsystem && restore_controller(saved, queue, controller, error) < 0)
		return error->code;
	if (!saved->subsystem)
		queue_attach(queue, *controller, queue->qid);

	uint64_t restarted = (*controller)->restarted;

	queue_set_connected(queue);
	(*controller)->restarted = restarted;
	if (host_access_check_queue(queue, error) < 0)
		return error->code;
	queue->cntlid = (*controller)->cntlid;
	queue->state = queue->qid ? QUEUE_IO : QUEUE_ADMIN;
	return 0;
}

/* *controller is that of the last admin queue. */
static int restore_queue(struct handover_item *item, struct controller **controller, struct error *error)
{
	struct handover_reader reader = { item->data, item->size };
	struct saved_queue saved = { 0 };
	struct queue *queue = NULL;
	int result = item->fd < 0 ? damaged(error) : read_queue(&saved, *controller, &reader, error);

	if (saved.record.qid == 0)
		*controller = NULL;
	if (result < 0)
		return result;
	result = saved.port->transport->ops->restore(saved.port, &reader, item->fd, &queue);
	if (result < 0)
		return result == -EBADMSG ? damaged(error) : error_set_errno(error, result, "cannot make it");
	handover_take_descriptor(item);
	fill_queue(queue, &saved);
	result = saved.record.is_connected ? connect_queue(queue, &saved, controller, error) : 0;
	queue_start(queue);
	if (result < 0)
		queue_request_close(queue, false);
	return result;
}

static void restore_subsystem(struct subsystem *subsystem)
{
	const struct subsystem_record *record = handover_record(
		handover_find(&handover_incoming, "subsystem %s", subsystem->nqn), sizeof(*record));

	if (!record)
		return;
	subsystem->created = MIN(record->created, runtime_control()->now);
	subsystem->retired = record->smart;
	subsystem->last_cntlid = (uint16_t)record->last_cntlid;
}

int target_restore_connections(bool is_strict, struct error *error)
{
	const struct target_record *record =
		handover_record(handover_find(&handover_incoming, "target"), sizeof(*record));
	struct controller *controller = NULL;

	if (!record)
		return error_set(error, -EBADMSG, "the target's record is missing");
	target_set_instance(record->instance);
	discovery_set_generation(record->discovery_generation);
	list_for_each(struct handover_item, item, &handover_incoming.items, link) {
		/* Its namespace is pending, and must come back with its identifiers and reservations. */
		item->is_retained = handover_is_kind(item, "namespace ") && item->fd < 0;
		if (!handover_is_kind(item, "queue ") || restore_queue(item, &controller, error) == 0)
			continue;
		error_prefix(error, "cannot restore a connection");
		if (is_strict)
			return error->code;
		log_limited(LOG_LEVEL_WARNING, "%s", error->message);
	}
	list_for_each(struct subsystem, subsystem, target_subsystems(), link)
		restore_subsystem(subsystem);
	return 0;
}
