/*
 * One host of the model check: see test/support/model. Its argument is a JSON object of settings. Standard
 * input is a socket, on which each byte is an order and is answered with a line of counts.
 */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <jansson.h>

#include "worker.h"

#define MAX_THREADS 8
#define WATCH_MS 20

void violation(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	flockfile(stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	funlockfile(stderr);
	va_end(arguments);
	_exit(1);
}

/* The library recovers from a completion that is not due, or any other breach, so it shows only here. */
static void on_event(void *user, const struct heddle_event *event)
{
	struct heddle_path_info path = { .size = sizeof(path) };
	struct host *host = user;

	if (event->type == HEDDLE_EVENT_PATH_LOST || event->type == HEDDLE_EVENT_CONTROLLER_LOST)
		violation("a path was given up: %s", event->message);
	if (event->type != HEDDLE_EVENT_PATH_DOWN)
		return;
	host->counts[COUNT_path_down]++;
	for (unsigned int i = 0; heddle_path_get_info(event->controller, i, NULL, &path) == 0; i++) {
		if (path.last_error.code == -EPROTO || path.last_error.code == -EBADMSG)
			violation("the protocol was broken: %s", path.last_error.message);
		host->counts[COUNT_path_timed_out] +=
			path.last_error.code == -ETIMEDOUT && strcmp(path.transport, event->transport) == 0;
	}
}

/* Returns how many paths are live and optimized for every disk. */
static int watch_paths(struct host *host)
{
	struct heddle_path_info path = { .size = sizeof(path) };
	int good = 0;

	for (unsigned int i = 0; heddle_path_get_info(host->controller, i, NULL, &path) == 0; i++) {
		bool is_good = path.state == HEDDLE_PATH_LIVE;

		for (uint32_t id = 1; id <= DISKS; id++) {
			heddle_path_get_info(host->controller, i, heddle_namespace_find(host->controller, id),
					     &path);
			is_good &= path.ana_state == HEDDLE_ANA_OPTIMIZED;
			host->counts[COUNT_path_inaccessible] += path.ana_state == HEDDLE_ANA_INACCESSIBLE;
		}
		good += is_good;
	}
	return good;
}

static void report(struct host *host)
{
#define AS_TEXT(name) #name,
	static const char *const names[] = { COUNTS(AS_TEXT) };
	json_t *counts = json_object();

	for (int i = 0; i < COUNT_KINDS; i++)
		json_object_set_new(counts, names[i], json_integer((json_int_t)host->counts[i]));

	json_t *all = json_pack("{si si so}", "resting", (int)host->resting, "good_paths", watch_paths(host),
				"counts", counts);
	char *line = json_dumps(all, 0);

	dprintf(STDIN_FILENO, "%s\n", line);
	free(line);
	json_decref(all);
}

static void on_reset(void *user, const struct heddle_error *error)
{
}

static void obey(struct host *host)
{
	for (struct pollfd orders = { STDIN_FILENO, POLLIN, 0 };;) {
		char order;

		if (poll(&orders, 1, WATCH_MS) <= 0) {
			watch_paths(host);
			continue;
		}
		if (read(STDIN_FILENO, &order, 1) != 1)
			return;
		if (order == 'a' || order == 'g')
			host->auditing = order == 'a';
		else if (order == 'c')
			host->cancellations++;
		else if (order == 'r')
			heddle_controller_reset_start(host->controller, on_reset, NULL, NULL);
		report(host);
	}
}

static int32_t number(const json_t *settings, const char *name)
{
	return (int32_t)json_integer_value(json_object_get(settings, name));
}

/* On a busy machine the first attempt can miss the short timeouts, and the library makes no second. */
static void connect_paths(struct host *host, struct heddle_context *context, const json_t *settings)
{
	const struct heddle_connect_options options = {
		.size = sizeof(options),
		.flags = (uint32_t)number(settings, "flags"),
		.host_nqn = json_string_value(json_object_get(settings, "host_nqn")),
		.on_event = on_event,
		.event_user = host,
		.keep_alive_ms = number(settings, "keep_alive_ms"),
		.connect_timeout_ms = number(settings, "connect_timeout_ms"),
		.io_timeout_ms = number(settings, "io_timeout_ms"),
		.loss_timeout_ms = HEDDLE_FOREVER,
		.reconnect_delay_ms = number(settings, "reconnect_delay_ms"),
		.fast_fail_timeout_ms = number(settings, "fast_fail_timeout_ms"),
	};
	const json_t *paths = json_object_get(settings, "paths");
	struct heddle_error error;

	for (size_t i = 0; i < json_array_size(paths);) {
		const char *path = json_string_value(json_array_get(paths, i));
		int result = i ? heddle_path_add(host->controller, path, NULL, &error)
			       : heddle_connect(context, path, &options, &host->controller, &error);

		if (result < 0 && result != -ETIMEDOUT && result != -ECONNRESET)
			violation("%s", error.message);
		i += result == 0;
	}
	heddle_controller_set_policy(host->controller, number(settings, "policy"));
	host->is_impatient = options.fast_fail_timeout_ms > 0;
}

int main(int argc, char **argv)
{
	json_t *settings = argc == 2 ? json_loads(argv[1], 0, NULL) : NULL;
	int threads = number(settings, "threads");
	struct worker *workers[MAX_THREADS];
	struct heddle_context *context;
	struct heddle_error error;
	struct host host = { .seed = (uint64_t)number(settings, "seed"),
			     .pause_us = (uint32_t)number(settings, "pause_us"),
			     .auditing = true };

	if (threads < 1 || threads > MAX_THREADS)
		violation("usage: model-host SETTINGS");
	if (heddle_context_create(NULL, &context, &error) < 0)
		violation("%s", error.message);
	connect_paths(&host, context, settings);
	for (int i = 0; i < threads; i++)
		workers[i] = worker_start(&host, (unsigned int)(number(settings, "first_worker") + i));
	obey(&host);
	host.stopping = true;
	for (int i = 0; i < threads; i++)
		worker_join(workers[i]);
	heddle_context_destroy(context);
	json_decref(settings);
	return 0;
}
