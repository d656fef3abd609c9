/* Counters of poll groups and reactors, in SPDK's shapes. A tick is a nanosecond. */
#include "control/methods/stats.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/call.h"
#include "control/result.h"
#include "nvmf/target.h"
#include "nvmf/transport.h"
#include "nvmf/transport/rdma/stats.h"
#include "nvmf/transport/tcp/stats.h"
#include "reactor/runtime.h"
#include "util/feature.h"

json_t *stats_new_result(struct call *call)
{
	call_return(call, json_pack("{s:I}", "tick_rate", (json_int_t)SECOND));
	return call->result;
}

/* SPDK's first thread is the application's. */
json_int_t stats_thread_id(const struct reactor *reactor)
{
	return reactor == runtime_control() ? 1 : reactor->index + 2;
}

json_t *stats_thread_name(const struct reactor *reactor)
{
	if (reactor == runtime_control())
		return json_string("app_thread");
	return json_sprintf("nvmf_tgt_poll_group_%03u", reactor->index);
}

static void add_rdma_device(void *devices, const char *name, const struct rdma_stats *stats)
{
	static const char *const names[RDMA_COUNTS] = {
		[RDMA_POLLS] = "polls",
		[RDMA_IDLE_POLLS] = "idle_polls",
		[RDMA_COMPLETIONS] = "completions",
		[RDMA_REQUESTS] = "requests",
		[RDMA_REQUEST_LATENCY] = "request_latency",
		[RDMA_WAITS_FOR_SLOT] = "pending_free_request",
		[RDMA_WAITS_TO_READ] = "pending_rdma_read",
		[RDMA_WAITS_TO_WRITE] = "pending_rdma_write",
		[RDMA_WAITS_TO_SEND] = "pending_rdma_send",
		[RDMA_SEND_WORK_REQUESTS] = "total_send_wrs",
		[RDMA_SEND_POSTS] = "send_doorbell_updates",
		[RDMA_RECEIVE_WORK_REQUESTS] = "total_recv_wrs",
		[RDMA_RECEIVE_POSTS] = "recv_doorbell_updates",
		[RDMA_CAPSULE_COPIES] = "in_capsule_copies",
	};
	json_t *device = json_pack("{s:s}", "name", name);

	for (int i = 0; i < RDMA_COUNTS; i++)
		put_number(device, names[i], counter_get(&stats->counts[i]));
	json_array_append_new(devices, device);
}

static json_t *add_section(json_t *object, const char *name)
{
	json_object_set_new(object, name, json_object());
	return json_object_get(object, name);
}

/* Each option that is on has a section. */
static void put_tcp(json_t *object, struct transport *transport, const struct reactor *reactor)
{
	const struct tcp_stats *stats = tcp_transport_stats(transport, reactor->index);
	json_t *section;

	if (target_options()->zerocopy) {
		section = add_section(object, "zerocopy");
		put_number(section, "sends", counter_get(&stats->zerocopy.sends));
		put_number(section, "bytes", counter_get(&stats->zerocopy.bytes));
		put_number(section, "outstanding", counter_get(&stats->zerocopy.outstanding));
		put_number(section, "refusals", counter_get(&stats->zerocopy.refusals));
		put_number(section, "stopped_connections", counter_get(&stats->zerocopy.stops));
	}
	if (transport->options.busy_poll_usecs) {
		section = add_section(object, "busy_poll");
		put_number(section, "epoll_usecs", reactor_busy_poll(reactor));
		put_number(section, "connections_with_napi_id", stats->with_napi_id);
	}
	if (target_options()->placement != PLACEMENT_NONE) {
		section = add_section(object, "placement");
		put_number(section, "as_wanted", stats->placed_as_wanted);
		put_number(section, "for_balance", stats->placed_for_balance);
		put_number(section, "without_wish", stats->placed_without_hint);
	}
	if (stats->on_nic_node || stats->off_nic_node) {
		section = add_section(object, "numa");
		put_number(section, "on_nic_node", stats->on_nic_node);
		put_number(section, "off_nic_node", stats->off_nic_node);
	}
}

static json_t *describe_transport(struct transport *transport, const struct reactor *reactor,
				  const struct poll_group_stats *stats)
{
	json_t *object = json_pack("{s:s}", "trtype", nvme_trtype_name(transport->trtype));

	if (transport->trtype == NVME_TRTYPE_RDMA) {
		json_t *devices = json_array();

		if (BUILT_WITH_RDMA)
			rdma_transport_visit_stats(transport, reactor->index, add_rdma_device, devices);
		put_number(object, "pending_data_buffer", stats->buffer_waits);
		json_object_set_new(object, "devices", devices);
	} else if (transport->trtype == NVME_TRTYPE_TCP) {
		put_tcp(object, transport, reactor);
	}
	return object;
}

static json_t *describe_poll_group(const struct reactor *reactor)
{
	struct poll_group_stats stats = target_poll_group_stats(reactor->index);
	json_t *group = json_pack("{s:o}", "name", stats_thread_name(reactor));
	json_t *transports = json_array();

	put_number(group, "admin_qpairs", stats.admin_qpairs);
	put_number(group, "io_qpairs", stats.io_qpairs);
	put_number(group, "current_admin_qpairs", stats.current_admin_qpairs);
	put_number(group, "current_io_qpairs", stats.current_io_qpairs);
	put_number(group, "current_unassociated_qpairs", stats.current_unassociated_qpairs);
	/* SPDK's count of waits for a descriptor; ours are embedded. */
	put_number(group, "pending_bdev_io", 0);
	put_number(group, "completed_nvme_io", stats.completed_nvme_io);
	list_for_each(struct transport, transport, target_transports(), link)
		json_array_append_new(transports, describe_transport(transport, reactor, &stats));
	json_object_set_new(group, "transports", transports);
	return group;
}

static json_t *describe_each(json_t *(*describe)(const struct reactor *reactor))
{
	json_t *array = json_array();

	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		json_array_append_new(array, describe(runtime_reactor(i)));
	return array;
}

static int get_stats(struct call *call)
{
	json_object_set_new(stats_new_result(call), "poll_groups", describe_each(describe_poll_group));
	return 0;
}

/* In hexadecimal, of any length. The control thread is not pinned, and has none. */
static json_t *core_mask(const struct reactor *reactor)
{
	if (reactor->core < 0)
		return json_string("0");
	return json_sprintf("%x%.*d", 1U << (reactor->core % 4), reactor->core / 4, 0);
}

static json_t *name_thread(const struct reactor *reactor)
{
	return json_pack("{s:o, s:I, s:o}", "name", stats_thread_name(reactor), "id",
			 stats_thread_id(reactor), "cpumask", core_mask(reactor));
}

/* Returns `object`. */
static json_t *put_load(json_t *object, const struct reactor *reactor)
{
	uint64_t busy = counter_get(&reactor->busy_time);

	put_number(object, "busy", busy);
	put_number(object, "idle", clock_now() - reactor->started - busy);
	return object;
}

/* Heddle has nothing like SPDK's pollers, but its clients expect the counts. */
static json_t *describe_thread(const struct reactor *reactor)
{
	json_t *thread = put_load(name_thread(reactor), reactor);

	put_number(thread, "active_pollers_count", 0);
	put_number(thread, "timed_pollers_count", 0);
	put_number(thread, "paused_pollers_count", 0);
	return thread;
}

static int get_thread_stats(struct call *call)
{
	json_t *threads = describe_each(describe_thread);

	json_array_insert_new(threads, 0, describe_thread(runtime_control()));
	json_object_set_new(stats_new_result(call), "threads", threads);
	return 0;
}

static json_t *describe_reactor(const struct reactor *reactor)
{
	json_t *thread = name_thread(reactor);

	put_number(thread, "elapsed", clock_now() - reactor->started);
	return put_load(json_pack("{s:i, s:i, s:i, s:b, s:[o]}", "lcore", reactor->core, "numa_id",
				  reactor->numa_node, "tid", atomic_load(&reactor->thread_id), "in_interrupt",
				  atomic_load(&reactor->sleeping), "lw_threads", thread),
			reactor);
}

/* A line of /proc/stat is "cpuN user nice system idle iowait irq softirq ...", in clock ticks. */
static void put_core_times(json_t *reactors, char *line)
{
	uint64_t fields[8];
	char *rest = line + strlen("cpu");

	if (strncmp(line, "cpu", strlen("cpu")) != 0 || *rest == ' ')
		return;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strtoull(rest, &rest, 10);
	for (size_t i = 0; i < json_array_size(reactors); i++) {
		json_t *reactor = json_array_get(reactors, i);

		if (param_number(reactor, "lcore", -1) != (int64_t)fields[0])
			continue;
		put_number(reactor, "irq", fields[6] + fields[7]);
		put_number(reactor, "sys", fields[3]);
		put_number(reactor, "usr", fields[1]);
	}
}

static int get_reactors(struct call *call)
{
	FILE *times = fopen("/proc/stat", "re");

	if (!times && errno != ENOENT && errno != EACCES && errno != EPERM)
		return error_set_errno(&call->error, -errno, "cannot open /proc/stat");

	json_t *result = stats_new_result(call);
	json_t *reactors = describe_each(describe_reactor);

	for (char line[256]; times && fgets(line, sizeof(line), times);)
		put_core_times(reactors, line);
	if (times)
		fclose(times);
	put_number(result, "pid", (uint64_t)getpid());
	json_object_set_new(result, "reactors", reactors);
	return 0;
}

const struct handler stats_handlers[] = {
	{ "nvmf_get_stats", .run = get_stats },
	{ "thread_get_stats", .run = get_thread_stats },
	{ "framework_get_reactors", .run = get_reactors },
	{ 0 },
};
