/* The life of a queue, on the control thread and on its reactor. */
#include "nvmf/queue.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "nvme/registers.h"
#include "nvmf/admission.h"
#include "nvmf/command/fabrics.h"
#include "nvmf/fence.h"
#include "nvmf/handshake_crypto.h"
#include "nvmf/host_stats.h"
#include "nvmf/port.h"
#include "nvmf/request.h"

/* Connections in their handshake. After a restart every host comes back at once, so it is generous. */
#define MAX_UNCONNECTED 4096

/* How long a command may wait for its host. The first is when Linux has given up on it anyway. */
#define STALL_LIMIT (30 * SECOND)
#define STALL_LIMIT_WHILE_OTHERS_WAIT (5 * SECOND)

static unsigned int unconnected;

static uint64_t *current_count(struct queue *queue)
{
	struct poll_group_stats *counts = &queue->group->queues;

	if (!queue->controller)
		return &counts->current_unassociated_qpairs;
	return queue->info.qid ? &counts->current_io_qpairs : &counts->current_admin_qpairs;
}

static void on_gone(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, gone);
	struct port *port = queue->port;

	assert(queue->info.is_closing && *current_count(queue) > 0);
	--*current_count(queue);
	if (queue->info.qid != 0)
		host_stats_remove_queue(queue);
	authentication_drop(queue);
	if (queue->controller)
		controller_remove_queue(queue->controller, queue);
	assert(queue->is_established || unconnected > 0);
	unconnected -= !queue->is_established;
	list_remove(&queue->port_link);
	queue->ops->free(queue);
	port_free_if_unused(port);
}

static void leave_reactor(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, drained);

	assert(queue->is_closing && queue->references == 0);
	queue_leave_reactor(queue);
	reactor_send(runtime_control(), &queue->gone, on_gone);
}

static void stop_intake(struct queue *queue, bool gracefully)
{
	assert(on_reactor(queue->reactor) && !queue->is_closing);
	queue->is_closing = true;
	fence_count_writes(queue);
	requests_cancel_waiting(queue);
	admission_count_commands(queue);
	queue->ops->shutdown(queue, gracefully);
}

static void on_close(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, close);

	if (!queue->is_closing)
		stop_intake(queue, queue->close_gracefully);
	fence_lower(queue);
	queue_put(queue);
}

static void send_close(struct queue *queue)
{
	assert(on_control_thread() && !queue->info.is_closing);
	queue->info.is_closing = true;
	timer_stop(&queue->connect_deadline);
	handshake_crypto_cancel(queue);
	reactor_send(queue->reactor, &queue->close, on_close);
}

void queue_request_close(struct queue *queue, bool gracefully)
{
	if (queue->info.is_closing)
		return;
	fence_raise(queue);
	queue->close_gracefully = gracefully;
	send_close(queue);
	if (queue->controller && queue->info.qid == 0)
		controller_close(queue->controller, gracefully, LOG_LEVEL_INFO, "its admin queue was closed");
}

/* Logs why it is being closed, with peer and host. From NOTICE up, that is kept as an incident too. */
static void report_closing(const struct queue *queue, enum log_level level, const char *reason)
{
	const struct controller *controller = queue->controller;
	const char *hostnqn = "";
	const char *subnqn = "";
	char peer[NVME_ADDRESS_TEXT_SIZE];

	if (controller) {
		hostnqn = controller->hostnqn;
		subnqn = controller->subsystem->nqn;
	} else if (queue->tls_peer) {
		hostnqn = queue->tls_peer->names.hostnqn;
		subnqn = queue->tls_peer->names.subnqn;
	}
	nvme_address_format(&queue->info.peer, peer);
	if (controller)
		log_limited(level, "closing queue %u of host %s at %s on subsystem %s: %s", queue->info.qid,
			    hostnqn, peer, subnqn, reason);
	else if (hostnqn[0])
		log_limited(level, "closing the connection of host %s at %s on subsystem %s: %s", hostnqn,
			    peer, subnqn, reason);
	else
		log_limited(level, "closing the connection from %s: %s", peer, reason);
	if (level <= LOG_LEVEL_NOTICE)
		incident_note(INCIDENT_DISCONNECTED, &queue->info.peer, hostnqn, subnqn, reason);
}

/* It has ended without our order. */
static void take_loss(struct queue *queue, enum log_level level, const char *reason)
{
	struct controller *controller = queue->controller;

	send_close(queue);
	/* Losing an I/O queue does not end the association: ESXi connects it again. */
	if (!controller || queue->info.qid != 0)
		report_closing(queue, level, reason);
	else if (level >= LOG_LEVEL_INFO && queue->info.is_authenticating)
		controller_close(controller, false, LOG_LEVEL_WARNING,
				 "the host left without authenticating: it may have no dhchap_key");
	else if (level < LOG_LEVEL_INFO || controller->subsystem->is_discovery)
		controller_close(controller, false, level, reason);
	else if (controller->cc & NVME_CC_SHN)
		controller_close(controller, false, LOG_LEVEL_INFO, "the host shut it down");
	else if (controller->is_reset)
		controller_close(controller, false, LOG_LEVEL_NOTICE, "the host reset it");
	else
		controller_close(
			controller, false, LOG_LEVEL_NOTICE,
			"the host left without a shutdown: it has crashed, timed out or lost the network");
}

void queue_disconnected(struct queue *queue, enum log_level level, const char *reason)
{
	if (queue->info.is_closing)
		return;
	fence_raise(queue);
	take_loss(queue, level, reason);
}

static void on_closing(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, closing);

	if (!queue->info.is_closing)
		take_loss(queue, queue->close_level, queue->close_reason);
}

void queue_close(struct queue *queue, enum log_level level, const char *format, ...)
{
	va_list arguments;

	if (queue->is_closing)
		return;
	queue->close_level = level;
	va_start(arguments, format);
	vsnprintf(queue->close_reason, sizeof(queue->close_reason), format, arguments);
	va_end(arguments);
	stop_intake(queue, false);
	reactor_send(runtime_control(), &queue->closing, on_closing);
}

uint64_t queue_info_moves(const struct queue_info *info)
{
	return queue_of_info(info)->move.count;
}

void queue_info_add_totals(const struct queue_info *info, struct io_totals *totals)
{
	io_totals_add(totals, &queue_of_info(info)->counters);
	io_waits_add(&totals->waits, &queue_of_info(info)->waits);
}

bool queue_close_if_stalled(struct queue *queue, uint64_t waited, uint64_t silence, bool holds_buffers)
{
	if (waited < STALL_LIMIT &&
	    (silence < STALL_LIMIT_WHILE_OTHERS_WAIT || !(holds_buffers || admission_holds_up_others(queue))))
		return false;
	queue_close(queue, LOG_LEVEL_WARNING,
		    "for %u s the host has not sent or read a command's data or response",
		    (unsigned int)(waited / SECOND));
	return true;
}

void *queue_map_slots(size_t size)
{
	void *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	/* Neighbouring mappings merge, and one touched slot must not bring in two megabytes. */
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

void queue_enter_reactor(struct queue *queue)
{
	list_init(&queue->backend_writes);
	admission_open(queue);
}

void queue_leave_reactor(struct queue *queue)
{
	assert(list_is_empty(&queue->backend_writes) && !queue->first_fused);
	admission_close(queue);
}

void queue_set_group(struct queue *queue, struct poll_group *group)
{
	host_stats_move_queue(queue, group);
	queue->group->queues.moved_out++;
	group->queues.moved_in++;
	--*current_count(queue);
	queue->group = group;
	++*current_count(queue);
	queue->reactor = queue->info.reactor = group->reactor;
	queue->binding.ns_channels =
		subsystem_ns_channels(queue->controller->subsystem, group->reactor->index);
}

static void on_start(struct message *message)
{
	struct queue *queue = container_of(message, struct queue, start);

	queue_enter_reactor(queue);
	queue->ops->start(queue);
}

static void miss_connect_deadline(struct timer *timer)
{
	struct queue *queue = container_of(timer, struct queue, connect_deadline);

	report_closing(queue, LOG_LEVEL_NOTICE,
		       queue->controller ? "it did not authenticate in time"
					 : "it did not complete Connect in time");
	queue_request_close(queue, false);
}

const char *queue_refusal(void)
{
	if (unconnected >= MAX_UNCONNECTED)
		return "too many other connections have not finished their handshake";
	/* Its first command with data would only join those that wait. */
	return bdev_pools_lack_memory() ? "there is no memory for more I/O buffers" : NULL;
}

void queue_report_refusal(enum nvme_trtype trtype, const union socket_address *peer, const char *reason)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_address address;

	socket_address_to_nvme(peer, trtype, &address);
	log_limited(LOG_LEVEL_WARNING, "refusing a connection from %s: %s",
		    nvme_address_format(&address, text), reason);
	incident_note(INCIDENT_REFUSED, &address, "", "", reason);
}

void queue_register(struct queue *queue, struct port *port, const union socket_address *local,
		    const union socket_address *peer, struct poll_group *group)
{
	queue->ops = port->transport->ops;
	queue->options = &port->transport->options;
	queue->group = group;
	queue->reactor = queue->info.reactor = queue->group->reactor;
	queue->references = QUEUE_OWN_REFERENCES;
	queue->has_flow_control = true;
	queue->trace_group = port->address.trtype == NVME_TRTYPE_RDMA ? TRACE_NVMF_RDMA : TRACE_NVMF_TCP;
	queue->drained.run = leave_reactor;
	queue->port = port;
	socket_address_to_nvme(local, port->address.trtype, &queue->info.local);
	socket_address_to_nvme(peer, port->address.trtype, &queue->info.peer);

	list_append(&port->queues, &queue->port_link);
	++*current_count(queue);
	unconnected++;
	reactor_start_timer(runtime_control(), &queue->connect_deadline, QUEUE_HANDSHAKE_SECONDS * SECOND,
			    miss_connect_deadline);
}

void queue_start(struct queue *queue)
{
	reactor_send(queue->reactor, &queue->start, on_start);
}

void queue_accept(struct queue *queue, struct port *port, const union socket_address *local,
		  const union socket_address *peer, struct poll_group *group)
{
	queue_register(queue, port, local, peer, group);
	queue_start(queue);
}

void queue_attach(struct queue *queue, struct controller *controller, uint16_t qid)
{
	struct subsystem *subsystem = controller->subsystem;
	uint32_t max_nsid = subsystem->options.max_namespaces;

	assert(on_control_thread() && !queue->controller);
	--*current_count(queue);
	queue->controller = controller;
	queue->info.qid = qid;
	++*current_count(queue);
	++*(qid ? &queue->group->queues.io_qpairs : &queue->group->queues.admin_qpairs);

	queue->binding = (struct queue_binding){
		.ns_channels = subsystem_ns_channels(subsystem, queue->reactor->index),
		.access = controller->access,
		.max_nsid = max_nsid,
		.fence = controller->fence,
	};
	controller_add_queue(controller, queue);
	if (qid != 0)
		host_stats_add_queue(queue);
}

void queue_set_connected(struct queue *queue)
{
	timer_stop(&queue->connect_deadline);
	assert(queue->is_established || unconnected > 0);
	unconnected -= !queue->is_established;
	queue->is_established = true;
	queue->info.is_authenticating = false;
	controller_note_progress(queue->controller);
}
