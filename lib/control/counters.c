/* The report of all counters. */
#include "control/counters.h"

#include "bdev/bdev.h"
#include "bdev/stats.h"
#include "control/methods/params.h"
#include "control/result.h"
#include "nvmf/controller.h"
#include "nvmf/host_stats.h"
#include "nvmf/in_flight.h"
#include "nvmf/namespace.h"
#include "nvmf/subsystem.h"
#include "reactor/runtime.h"

void counters_put_waits(json_t *object, const struct io_waits *waits)
{
	static const char *const members[IO_WAITS][2] = {
		[IO_WAIT_BACKEND] = { "in_flight_backend", "oldest_backend_ns" },
		[IO_WAIT_BUFFERS] = { "in_flight_buffers", "oldest_buffers_ns" },
		[IO_WAIT_RATE_LIMIT] = { "in_flight_rate_limit", "oldest_rate_limit_ns" },
		[IO_WAIT_PEER] = { "in_flight_peer", "oldest_peer_ns" },
	};

	for (enum io_wait reason = 0; reason < IO_WAITS; reason++) {
		put_number(object, members[reason][0], waits->commands[reason]);
		put_number(object, members[reason][1], waits->oldest[reason]);
	}
}

/* Appends `object`, with the totals added to it. */
static void append(json_t *array, json_t *object, const struct io_totals *totals)
{
	json_t *histogram = json_array();

	put_number(object, "reads", totals->operations[IO_KIND_READ]);
	put_number(object, "writes", totals->operations[IO_KIND_WRITE]);
	put_number(object, "others", totals->operations[IO_KIND_OTHER]);
	put_number(object, "bytes_read", totals->bytes[IO_KIND_READ]);
	put_number(object, "bytes_written", totals->bytes[IO_KIND_WRITE]);
	put_number(object, "errors", totals->errors);
	put_number(object, "buffer_waits", totals->buffer_waits);
	counters_put_waits(object, &totals->waits);
	put_number(object, "latency_total_ns", totals->latency_total);
	for (unsigned int bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
		if (totals->latencies[bucket] > 0)
			json_array_append_new(histogram,
					      json_pack("[I, I]", (json_int_t)latency_bucket_limit(bucket),
							(json_int_t)totals->latencies[bucket]));
	}
	json_object_set_new(object, "latency_histogram", histogram);
	json_array_append_new(array, object);
}

static json_t *report_reactors(void)
{
	json_t *reactors = json_array();

	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		const struct reactor *reactor = runtime_reactor(i);
		struct poll_group_stats group = target_poll_group_stats(i);
		json_t *object =
			json_pack("{s:i, s:i}", "core", reactor->core, "numa_id", reactor->numa_node);

		put_number(object, "busy_ns", counter_get(&reactor->busy_time));
		put_number(object, "spinning_ns", counter_get(&reactor->spin_time));
		put_number(object, "sleeping_ns", reactor_sleep_time(reactor));
		put_number(object, "sleeps", counter_get(&reactor->sleeps));
		put_number(object, "io_queues", group.current_io_qpairs);
		put_number(object, "queues_moved_in", group.moved_in);
		put_number(object, "queues_moved_out", group.moved_out);
		put_number(object, "buffer_bytes_in_use", group.buffer_bytes_in_use);
		append(reactors, object, host_stats_of_reactor(i));
	}
	return reactors;
}

static json_t *report_hosts(const struct list *records)
{
	json_t *hosts = json_array();

	list_for_each(struct host_record, host, records, link)
		append(hosts, json_pack("{s:s, s:i}", "hostnqn", host->nqn, "io_queues", host->io_queues),
		       &host->totals);
	return hosts;
}

static void report_connections(json_t *connections, const struct controller *controller)
{
	list_for_each(struct queue_info, queue, &controller->queues, link) {
		struct io_totals totals = { 0 };

		if (queue->qid == 0 || queue->is_closing)
			continue;
		queue_info_add_totals(queue, &totals);
		append(connections,
		       json_pack("{s:s, s:s, s:i, s:i, s:i, s:I, s:o}", "subnqn", controller->subsystem->nqn,
				 "hostnqn", controller->hostnqn, "cntlid", controller->cntlid, "qid",
				 queue->qid, "core", queue->reactor->core, "moves",
				 (json_int_t)queue_info_moves(queue), "peer_address",
				 address_to_json(&queue->peer)),
		       &totals);
	}
}

static void report_namespaces(json_t *namespaces, const struct subsystem *subsystem)
{
	list_for_each(struct namespace, ns, &subsystem->namespaces, link) {
		struct io_totals totals = { 0 };

		namespace_add_io_totals(ns, &totals);
		append(namespaces,
		       json_pack("{s:s, s:i, s:s}", "subnqn", subsystem->nqn, "nsid", ns->options.nsid,
				 "bdev", ns->bdev->name),
		       &totals);
	}
}

static json_t *report_bdevs(void)
{
	json_t *bdevs = json_array();

	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		struct io_totals totals = { 0 };

		bdev_add_totals(bdev, &totals);
		append(bdevs, json_pack("{s:s, s:b}", "bdev", bdev->name, "hung", bdev_is_hung(bdev)),
		       &totals);
	}
	return bdevs;
}

json_t *counters_report(void)
{
	if (in_flight_count(NULL) < 0)
		return NULL;

	json_int_t now = (json_int_t)clock_now();
	const struct list *hosts = host_stats_collect();
	json_t *connections = json_array();
	json_t *namespaces = json_array();

	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		list_for_each(struct controller, controller, &subsystem->controllers, link)
			report_connections(connections, controller);
		report_namespaces(namespaces, subsystem);
	}
	return json_pack("{s:I, s:o, s:o, s:o, s:o, s:o}", "time_ns", now, "reactors", report_reactors(),
			 "hosts", report_hosts(hosts), "connections", connections, "namespaces", namespaces,
			 "bdevs", report_bdevs());
}
