/* The QP thread's thread, and the life of a device. */
#include "nvmf/transport/rdma/device.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "nvmf/transport/rdma/connection.h"
#include "util/cache_line.h"

#define REMOVED "the device was removed"

static int register_chunk(struct env_device *memory, const struct env_chunk *chunk, void **value,
			  struct error *error)
{
	const struct rdma_nic *nic = &container_of(memory, struct rdma_device, memory)->nic;
	/* On iWARP the answer to an RDMA READ is a write by the peer (RFC 5040, section 5.2). */
	unsigned int access = IBV_ACCESS_LOCAL_WRITE | (nic->is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);

	*value = rdma_nic_register(nic, chunk->address, chunk->size, access, error);
	return *value ? 0 : error->code;
}

static void deregister_chunk(struct env_device *memory, const struct env_chunk *chunk, void *value)
{
	ibv_dereg_mr(value);
}

static void stop_watching(struct rdma_device *device)
{
	reactor_unwatch(&device->transport->qp_thread, &device->removal);
	reactor_unwatch(&device->transport->qp_thread, &device->events);
}

static void free_device(struct rdma_device *device)
{
	stop_watching(device);
	rdma_nic_close(&device->nic);
	rdma_sentinel_close(&device->sentinel);
	free(device->stats);
	free(device);
}

static void close_device(struct rdma_device *device)
{
	pthread_mutex_lock(&device->transport->devices_lock);
	list_remove(&device->link);
	pthread_mutex_unlock(&device->transport->devices_lock);
	env_device_unregister(&device->memory);
	free_device(device);
}

void rdma_device_put(struct rdma_device *device)
{
	debug_assert(device->users > 0);
	if (--device->users == 0 && device->is_retired)
		close_device(device);
}

/* If the device still works, the next connection opens it afresh. */
static void retire(struct rdma_device *device, const char *reason)
{
	if (device->is_retired)
		return;
	log_warning("RDMA device %s: %s; its connections end", device->nic.name, reason);
	device->is_retired = true;
	list_for_each(struct rdma_connection, connection, &device->connections, device_link)
		rdma_connection_break(connection, reason);
	if (device->users == 0)
		close_device(device);
}

static void on_removal(struct watch *watch, uint32_t events)
{
	struct rdma_device *device = container_of(watch, struct rdma_device, removal);

	if (rdma_sentinel_saw_removal(&device->sentinel))
		retire(device, REMOVED);
}

/*
 * A driver that takes a removed device away from its processes reports a fatal error, and that can come
 * before the connection manager's event. By then the kernel has deleted the device's entry in sysfs.
 */
static void on_fatal_error(struct rdma_device *device, const char *reason)
{
	bool is_removed = access(device->nic.context->device->dev_path, F_OK) < 0 && errno == ENOENT;

	retire(device, is_removed ? REMOVED : reason);
}

static void on_event(struct watch *watch, uint32_t events)
{
	struct rdma_device *device = container_of(watch, struct rdma_device, events);
	struct ibv_async_event event;

	if (ibv_get_async_event(device->nic.context, &event) < 0) {
		if (errno != EAGAIN && errno != EINTR) {
			reactor_unwatch(&device->transport->qp_thread, watch);
			on_fatal_error(device, "the driver has let go of the device");
		}
		return;
	}
	/* What it names stays valid, since only this thread destroys anything. */
	ibv_ack_async_event(&event);

	const char *text = ibv_event_type_str(event.event_type);

	switch (event.event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		rdma_connection_report_last_receive(event.element.qp->qp_context);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		rdma_connection_break(event.element.qp->qp_context, text);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		retire(device, text);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		on_fatal_error(device, text);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
		log_limited(LOG_LEVEL_NOTICE, "RDMA device %s, port %d: %s", device->nic.name,
			    event.element.port_num, text);
		break;
	default:
		break;
	}
}

static int open_device(struct rdma_device *device, struct rdma_cm_id *id, struct error *error)
{
	struct reactor *qp_thread = &device->transport->qp_thread;

	device->stats = calloc_lines(runtime_reactor_count(), sizeof(*device->stats));
	if (!device->stats)
		return error_set(error, -ENOMEM, "out of memory");
	if (rdma_sentinel_open(&device->sentinel, rdma_manager_address(rdma_get_local_addr(id)), error) < 0 ||
	    rdma_nic_open(&device->nic, id->verbs->device, error) < 0)
		return error->code;
	device->removal.fd = device->sentinel.channel->fd;
	device->events.fd = device->nic.context->async_fd;

	int result = reactor_watch(qp_thread, &device->removal, EPOLLIN);

	if (result == 0)
		result = reactor_watch(qp_thread, &device->events, EPOLLIN);
	if (result < 0)
		return rdma_nic_explain(&device->nic, result, "wait for events", error);
	return env_device_register(&device->memory, error);
}

struct rdma_device *rdma_device_get(struct rdma_transport *transport, struct rdma_cm_id *id,
				    struct error *error)
{
	list_for_each(struct rdma_device, known, &transport->devices, link) {
		if (known->nic.context->device == id->verbs->device && !known->is_retired) {
			known->users++;
			return known;
		}
	}

	struct rdma_device *device = malloc(sizeof(*device));

	if (!device) {
		error_format(error, -ENOMEM, "out of memory");
		return NULL;
	}
	*device = (struct rdma_device){
		.transport = transport,
		.memory = { .attach = register_chunk, .detach = deregister_chunk },
		.pollers = LIST_INITIALIZER(device->pollers),
		.connections = LIST_INITIALIZER(device->connections),
		.users = 1,
		.removal = { .ready = on_removal, .fd = -1 },
		.events = { .ready = on_event, .fd = -1 },
	};
	if (open_device(device, id, error) < 0) {
		free_device(device);
		return NULL;
	}
	pthread_mutex_lock(&transport->devices_lock);
	list_append(&transport->devices, &device->link);
	pthread_mutex_unlock(&transport->devices_lock);
	return device;
}

void rdma_transport_visit_stats(struct transport *base, unsigned int reactor_index,
				void (*visit)(void *context, const char *device,
					      const struct rdma_stats *stats),
				void *context)
{
	struct rdma_transport *transport = rdma_transport_of(base);

	pthread_mutex_lock(&transport->devices_lock);
	list_for_each(struct rdma_device, device, &transport->devices, link)
		visit(context, device->nic.name, &device->stats[reactor_index]);
	pthread_mutex_unlock(&transport->devices_lock);
}

void rdma_qp_thread_run_teardowns(struct rdma_transport *transport, unsigned int count)
{
	struct rdma_teardown *teardown;

	while (count-- > 0 && (teardown = list_pop(&transport->teardowns, struct rdma_teardown, link)))
		teardown->run(teardown);
}

/* It goes to the end of the mailbox after each step. */
static void run_next_teardown(struct message *message)
{
	struct rdma_transport *transport = container_of(message, struct rdma_transport, next_teardown);

	rdma_qp_thread_run_teardowns(transport, 1);
	transport->has_sent_next_teardown = !list_is_empty(&transport->teardowns);
	if (transport->has_sent_next_teardown)
		reactor_send(&transport->qp_thread, message, run_next_teardown);
}

static void queue_teardown(struct message *message)
{
	struct rdma_teardown *teardown = container_of(message, struct rdma_teardown, message);
	struct rdma_transport *transport = teardown->transport;

	list_append(&transport->teardowns, &teardown->link);
	if (!transport->has_sent_next_teardown)
		reactor_send(&transport->qp_thread, &transport->next_teardown, run_next_teardown);
	transport->has_sent_next_teardown = true;
}

void rdma_qp_thread_send_teardown(struct rdma_transport *transport, struct rdma_teardown *teardown,
				  void (*run)(struct rdma_teardown *teardown))
{
	teardown->transport = transport;
	teardown->run = run;
	reactor_send(&transport->qp_thread, &teardown->message, queue_teardown);
}

static void *run_qp_thread(void *argument)
{
	reactor_run(argument);
	return NULL;
}

int rdma_qp_thread_start(struct rdma_transport *transport, struct error *error)
{
	sigset_t all;
	sigset_t before;

	list_init(&transport->devices);
	list_init(&transport->teardowns);
	pthread_mutex_init(&transport->devices_lock, NULL);
	if (reactor_init(&transport->qp_thread, 0, error) < 0)
		return error->code;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int result = -pthread_create(&transport->thread, NULL, run_qp_thread, &transport->qp_thread);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (result < 0) {
		reactor_destroy(&transport->qp_thread);
		return error_set_errno(error, result, "cannot start the RDMA transport's thread");
	}
	pthread_setname_np(transport->thread, "rdma");
	return 0;
}

static void join_qp_thread(struct message *message)
{
	struct rdma_transport *transport = container_of(message, struct rdma_transport, stop);

	pthread_join(transport->thread, NULL);
	reactor_destroy(&transport->qp_thread);
	transport->stopped(transport);
}

static void stop_qp_thread(struct message *message)
{
	struct rdma_transport *transport = container_of(message, struct rdma_transport, stop);

	/* Some connections are still to be freed. */
	if (transport->has_sent_next_teardown) {
		reactor_send(&transport->qp_thread, message, stop_qp_thread);
		return;
	}
	list_for_each_safe(struct rdma_device, device, &transport->devices, link)
		close_device(device);
	reactor_quit(&transport->qp_thread);
	reactor_send(runtime_control(), &transport->stop, join_qp_thread);
}

void rdma_qp_thread_stop(struct rdma_transport *transport, void (*stopped)(struct rdma_transport *transport))
{
	transport->stopped = stopped;
	reactor_send(&transport->qp_thread, &transport->stop, stop_qp_thread);
}
