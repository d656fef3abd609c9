/*
 * Lets a test call libheddle: a JSON request a line, a JSON answer a line. Handles travel as numbers, and
 * buffers as offsets into a file that the test has mapped too. support/initiator.py is the other end.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "load.h"
#include "util/macros.h"
#include "util/text.h"

static struct heddle_context *context;
static char *memory;
static json_t *request;
static struct heddle_error error;

static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *events;

static json_int_t number(const char *key)
{
	return json_integer_value(json_object_get(request, key));
}

static const char *text(const char *key)
{
	return json_string_value(json_object_get(request, key));
}

static uint32_t size_or(size_t right_size)
{
	return (uint32_t)(json_object_get(request, "size") ? (size_t)number("size") : right_size);
}

static void *handle(const char *key)
{
	return (void *)(uintptr_t)number(key); /* NOLINT(performance-no-int-to-ptr) */
}

static json_t *from_handle(const void *pointer)
{
	return json_integer((json_int_t)(uintptr_t)pointer);
}

static json_t *from_bytes(const uint8_t *bytes, size_t size)
{
	char digits[33];

	text_from_bytes(digits, bytes, size);
	return json_string(digits);
}

/* A command's answer is NULL if it has set `error`. */
static json_t *outcome(int result)
{
	return result < 0 ? NULL : json_null();
}

static void record(json_t *event)
{
	pthread_mutex_lock(&events_lock);
	json_array_append_new(events, event);
	pthread_mutex_unlock(&events_lock);
}

static void on_event(void *user, const struct heddle_event *event)
{
	record(json_pack("{si so so ss ss}", "type", event->type, "controller",
			 from_handle(event->controller), "ns", from_handle(event->ns), "transport",
			 event->transport, "message", event->message));
}

static void on_done(void *user, const struct heddle_error *failure)
{
	record(json_pack("{si si ss}", "type", 0, "code", failure ? failure->code : 0, "message",
			 failure ? failure->message : ""));
}

static json_t *do_events(void)
{
	pthread_mutex_lock(&events_lock);

	json_t *copy = json_deep_copy(events);

	pthread_mutex_unlock(&events_lock);
	return copy;
}

static struct heddle_connect_options connect_options(void)
{
	return (struct heddle_connect_options){
		.size = size_or(sizeof(struct heddle_connect_options)),
		.flags = (uint32_t)number("flags"),
		.host_nqn = text("host_nqn"),
		.host_id = text("host_id"),
		.on_event = on_event,
		.psk = text("psk"),
		.dhchap_key = text("dhchap_key"),
		.dhchap_ctrlr_key = text("dhchap_ctrlr_key"),
		.dhchap_digests = text("dhchap_digests"),
		.dhchap_dhgroups = text("dhchap_dhgroups"),
		.keep_alive_ms = (int32_t)number("keep_alive_ms"),
		.connect_timeout_ms = (int32_t)number("connect_timeout_ms"),
		.io_timeout_ms = (int32_t)number("io_timeout_ms"),
		.loss_timeout_ms = (int32_t)number("loss_timeout_ms"),
		.reconnect_delay_ms = (int32_t)number("reconnect_delay_ms"),
		.fast_fail_timeout_ms = (int32_t)number("fast_fail_timeout_ms"),
		.transport_tos = (uint32_t)number("transport_tos"),
		.transport_ack_timeout = (uint32_t)number("transport_ack_timeout"),
	};
}

static json_t *do_connect(void)
{
	struct heddle_connect_options options = connect_options();
	struct heddle_controller *controller;
	int result = number("start")
			     ? heddle_connect_start(context, text("transport"), &options, on_done, NULL,
						    &controller, &error)
			     : heddle_connect(context, text("transport"), &options, &controller, &error);

	return result < 0 ? NULL : from_handle(controller);
}

static json_t *do_disconnect(void)
{
	heddle_disconnect(handle("controller"));
	return json_null();
}

static json_t *do_reset(void)
{
	return outcome(heddle_controller_reset(handle("controller"), &error));
}

static json_t *do_set_keys(void)
{
	return outcome(heddle_controller_set_keys(handle("controller"), text("dhchap_key"),
						  text("dhchap_ctrlr_key"), &error));
}

static json_t *do_path_add(void)
{
	struct heddle_connect_options options = connect_options();

	return outcome(heddle_path_add(handle("controller"), text("transport"),
				       number("own_options") ? &options : NULL, &error));
}

static json_t *do_path_remove(void)
{
	return outcome(heddle_path_remove(handle("controller"), text("transport"), &error));
}

static json_t *do_set_policy(void)
{
	return json_integer(heddle_controller_set_policy(handle("controller"), number("policy")));
}

static int found(void *entries, const struct heddle_discovery_entry *entry)
{
	return json_array_append_new(entries, json_pack("{sb ss ss si}", "requires_tls", entry->requires_tls,
							"transport", entry->transport, "nqn",
							entry->subsystem_nqn, "type", entry->type));
}

static json_t *do_discover(void)
{
	struct heddle_connect_options options = connect_options();
	json_t *entries = json_array();

	if (heddle_discover(context, text("transport"), &options, found, entries, &error) == 0)
		return entries;
	json_decref(entries);
	return NULL;
}

static json_t *do_controller_info(void)
{
	struct heddle_controller_info info = { .size = size_or(sizeof(info)) };

	error = (struct heddle_error){ .code = heddle_controller_get_info(handle("controller"), &info) };
	if (error.code)
		return NULL;
	return json_pack("{si ss ss ss ss}", "max_queues", info.max_queues, "serial", info.serial, "model",
			 info.model, "subsystem_nqn", info.subsystem_nqn, "host_nqn", info.host_nqn);
}

static json_t *do_paths(void)
{
	struct heddle_path_info info = { .size = sizeof(info) };
	json_t *paths = json_array();

	for (unsigned int i = 0; heddle_path_get_info(handle("controller"), i, handle("ns"), &info) == 0; i++)
		json_array_append_new(
			paths, json_pack("{si si si si si ss ss}", "state", info.state, "ana_state",
					 info.ana_state, "controller_id", info.controller_id, "keep_alive_ms",
					 info.keep_alive_ms, "reconnects", info.reconnects, "transport",
					 info.transport, "last_error", info.last_error.message));
	return paths;
}

static json_t *do_namespaces(void)
{
	struct heddle_namespace_info info = { .size = sizeof(info) };
	json_t *all = json_array();

	for (struct heddle_namespace *ns = NULL; (ns = heddle_namespace_next(handle("controller"), ns));) {
		heddle_namespace_get_info(ns, &info);
		json_array_append_new(all, json_pack("{so si sI si si si si so so}", "handle",
						     from_handle(ns), "id", info.id, "capacity",
						     (json_int_t)info.capacity, "block_size", info.block_size,
						     "flags", info.flags, "max_transfer", info.max_transfer,
						     "max_compare_and_write", info.max_compare_and_write,
						     "uuid", from_bytes(info.uuid, sizeof(info.uuid)),
						     "nguid", from_bytes(info.nguid, sizeof(info.nguid))));
	}
	return all;
}

static struct heddle_command raw_command(void)
{
	return (struct heddle_command){ .opcode = (uint32_t)number("opcode"),
					.nsid = (uint32_t)number("nsid"),
					.cdw10 = (uint32_t)number("cdw10"),
					.cdw11 = (uint32_t)number("cdw11"),
					.cdw12 = (uint32_t)number("cdw12") };
}

static json_t *do_admin(void)
{
	struct heddle_command command = raw_command();
	struct heddle_completion completion;

	if (heddle_controller_admin(handle("controller"), &command, memory + number("buffer"),
				    number("length"), &completion, &error) < 0)
		return NULL;
	return json_integer((json_int_t)completion.result);
}

static json_t *do_register(void)
{
	struct heddle_region *region;

	return heddle_region_register(context, memory + number("buffer"), number("length"), &region, &error) <
			       0
		       ? NULL
		       : from_handle(region);
}

static json_t *do_queue_create(void)
{
	struct heddle_queue_options options = { sizeof(options), (uint32_t)number("flags"),
						(uint32_t)number("depth"), (uint32_t)number("commands") };
	struct heddle_queue *queue;

	return heddle_queue_create(handle("controller"), &options, &queue, &error) < 0 ? NULL
										       : from_handle(queue);
}

static json_t *do_queue_destroy(void)
{
	heddle_queue_destroy(handle("queue"));
	return json_null();
}

/* The vector lies in the shared file as well, and comes with offsets in place of addresses. */
static json_t *do_submit(void)
{
	struct iovec *iov = (void *)(memory + number("iov"));
	struct heddle_io io = {
		.op = (uint16_t)number("op"),
		.flags = (uint16_t)number("flags"),
		.iov_count = (uint32_t)number("iov_count"),
		.ns = handle("ns"),
		.offset = number("offset"),
		.length = number("length"),
		.buffer = number("buffer") ? memory + number("buffer") : NULL,
		.iov = number("iov") ? iov : NULL,
		.user = handle("user"),
	};

	for (uint32_t i = 0; i < io.iov_count; i++)
		iov[i].iov_base = memory + (uintptr_t)iov[i].iov_base;
	if (io.op == HEDDLE_OP_RAW)
		io.command = raw_command();
	else if (io.op == HEDDLE_OP_COMPARE_AND_WRITE)
		io.expected = memory + number("expected");
	else if (io.op == HEDDLE_OP_COPY)
		io.source_offset = number("source_offset");
	else
		io.reservation =
			(struct heddle_reservation){ number("key"), number("other_key"),
						     (uint16_t)number("action"), (uint16_t)number("type"),
						     (uint32_t)number("reservation_flags") };
	return json_integer(heddle_queue_submit(handle("queue"), &io));
}

static json_t *do_wait(void)
{
	struct heddle_completion completions[64];
	int count = heddle_queue_wait(handle("queue"), completions, ARRAY_SIZE(completions),
				      (int)number("timeout_ms"));
	json_t *all = json_array();
	char message[1024];

	for (const struct heddle_completion *completion = completions; completion < completions + count;
	     completion++) {
		heddle_completion_describe(handle("controller"), completion, message, sizeof(message));
		json_array_append_new(
			all, json_pack("{so si si sI ss}", "user", from_handle(completion->user), "error",
				       completion->error, "status", HEDDLE_STATUS_CODE(completion->status),
				       "result", (json_int_t)completion->result, "message", message));
	}
	return all;
}

static json_t *do_cancel(void)
{
	heddle_queue_cancel(handle("queue"), handle("ns"));
	return json_null();
}

static json_t *do_counters(void)
{
	struct heddle_queue_counters counters = { .size = sizeof(counters) };

	heddle_queue_get_counters(handle("queue"), &counters);
	return json_pack("{sI sI sI sI sI}", "ios", (json_int_t)counters.ios, "commands",
			 (json_int_t)counters.commands, "retries", (json_int_t)counters.retries, "bounces",
			 (json_int_t)counters.bounces, "posts", (json_int_t)counters.posts);
}

static json_t *do_service(void)
{
	return json_integer(heddle_context_service(context));
}

static json_t *do_load_start(void)
{
	struct load_settings settings = { handle("controller"),	     handle("ns"),
					  number("offset"),	     (uint32_t)number("size"),
					  (uint32_t)number("depth"), number("increments") };
	struct load *load = load_start(&settings, &error);

	return load ? from_handle(load) : NULL;
}

static json_t *do_load_report(void)
{
	return load_report(handle("load"));
}

static json_t *do_load_stop(void)
{
	return load_stop(handle("load"));
}

static json_t *execute(void)
{
	static const struct {
		const char *name;
		json_t *(*run)(void);
	} commands[] = {
		{ "admin", do_admin },
		{ "cancel", do_cancel },
		{ "connect", do_connect },
		{ "controller_info", do_controller_info },
		{ "counters", do_counters },
		{ "disconnect", do_disconnect },
		{ "discover", do_discover },
		{ "events", do_events },
		{ "load_report", do_load_report },
		{ "load_start", do_load_start },
		{ "load_stop", do_load_stop },
		{ "namespaces", do_namespaces },
		{ "path_add", do_path_add },
		{ "path_remove", do_path_remove },
		{ "paths", do_paths },
		{ "queue_create", do_queue_create },
		{ "queue_destroy", do_queue_destroy },
		{ "register", do_register },
		{ "reset", do_reset },
		{ "service", do_service },
		{ "set_keys", do_set_keys },
		{ "set_policy", do_set_policy },
		{ "submit", do_submit },
		{ "wait", do_wait },
	};

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(commands[i].name, text("call")) != 0)
			continue;

		json_t *result = commands[i].run();

		return result ? json_pack("{so}", "result", result)
			      : json_pack("{si ss}", "code", error.code, "message", error.message);
	}
	abort();
}

/* The arguments are the shared file's descriptor and the context's flags. */
int main(int argc, char **argv)
{
	uint64_t fd;
	uint64_t flags;
	struct stat status;
	char *line = NULL;
	size_t size = 0;

	if (argc != 3 || !text_to_number(argv[1], INT32_MAX, &fd) ||
	    !text_to_number(argv[2], UINT32_MAX, &flags) || fstat((int)fd, &status) < 0)
		return 2;

	struct heddle_context_options options = { sizeof(options), (uint32_t)flags };

	memory = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, (int)fd, 0);
	if (memory == MAP_FAILED || heddle_context_create(&options, &context, NULL) < 0)
		return 1;
	events = json_array();
	while (getline(&line, &size, stdin) > 0 && (request = json_loads(line, 0, NULL))) {
		json_t *answer = execute();

		json_dumpf(answer, stdout, JSON_COMPACT);
		putchar('\n');
		fflush(stdout);
		json_decref(answer);
		json_decref(request);
	}
	heddle_context_destroy(context);
	json_decref(events);
	free(line);
	return 0;
}
