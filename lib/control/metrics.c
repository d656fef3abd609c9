/* GET /metrics, through libmicrohttpd in the control thread's loop. */
#include "control/metrics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <microhttpd.h>

#include "control/counters.h"
#include "control/module.h"
#include "control/prometheus.h"
#include "nvme/socket_address.h"
#include "nvmf/transport.h"
#include "reactor/acceptor.h"
#include "reactor/runtime.h"
#include "schema/json_memory.h"
#include "tcp/socket.h"
#include "util/log.h"
#include "util/text.h"

#define MAX_CONNECTIONS 16
#define IDLE_LIMIT_SECONDS 10

static struct {
	struct acceptor acceptor;
	struct MHD_Daemon *daemon;
	struct watch watch;
	struct timer timer;
} metrics;

static int parse_address(const char *text, union socket_address *socket_address, struct error *error)
{
	struct nvme_address address = { 0 };
	const char *colon = strrchr(text, ':');
	bool bracketed = text[0] == '[' && colon && colon[-1] == ']';

	if (colon) {
		snprintf(address.traddr, sizeof(address.traddr), "%.*s", (int)(colon - text) - 2 * bracketed,
			 text + bracketed);
		text_copy(address.trsvcid, sizeof(address.trsvcid), colon + 1);
		address.adrfam = bracketed ? NVME_ADRFAM_IPV6 : NVME_ADRFAM_IPV4;
	}

	int result = colon ? socket_address_from_nvme(socket_address, &address, error) : -EINVAL;

	if (result == -ENOMEM)
		return result;
	if (result < 0 || socket_address->ipv4.sin_port == 0)
		return error_set(error, -EINVAL,
				 "it is not a numeric address and a port, such as 127.0.0.1:9420");
	return 0;
}

/* NULL if there is no memory. */
static struct MHD_Response *make_report(void)
{
	unsigned int failures = json_memory_failures();
	json_t *report = counters_report();
	char *text = NULL;
	size_t length = 0;
	FILE *stream = failures == json_memory_failures() ? open_memstream(&text, &length) : NULL;
	bool is_whole = false;

	if (stream) {
		prometheus_print(stream, report);
		module_for_each(module) {
			if (module->print_metrics)
				module->print_metrics(stream);
		}
		is_whole = !ferror(stream);
		is_whole &= fclose(stream) == 0 && text;
	}
	json_decref(report);

	struct MHD_Response *response =
		is_whole ? MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_COPY) : NULL;

	free(text);
	return response;
}

static enum MHD_Result answer(void *unused, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	static char hint[] = "The metrics are at GET /metrics.\n";
	unsigned int status = strcmp(url, "/metrics") == 0 ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND;

	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		status = MHD_HTTP_METHOD_NOT_ALLOWED;

	struct MHD_Response *response =
		status == MHD_HTTP_OK
			? make_report()
			: MHD_create_response_from_buffer(strlen(hint), hint, MHD_RESPMEM_PERSISTENT);

	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");

	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

static void run(struct timer *timer)
{
	MHD_UNSIGNED_LONG_LONG milliseconds;

	MHD_run(metrics.daemon);
	if (MHD_get_timeout(metrics.daemon, &milliseconds) == MHD_YES)
		reactor_start_timer(runtime_control(), timer, milliseconds * MILLISECOND, run);
	else
		timer_stop(timer);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	run(&metrics.timer);
}

static const char *adopt(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	/* Those that have left must not count. */
	run(&metrics.timer);
	if (MHD_get_daemon_info(metrics.daemon, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections >=
	    MAX_CONNECTIONS)
		return "at most " STRINGIFY(MAX_CONNECTIONS) " may be connected";
	/* It closes the socket if it fails. */
	if (MHD_add_connection(metrics.daemon, fd, &peer->any, socket_address_length(peer)) == MHD_NO)
		log_limited(LOG_LEVEL_WARNING, "cannot serve a client of --metrics: %m");
	run(&metrics.timer);
	return NULL;
}

static void refuse(int fd, const union socket_address *peer, const char *reason)
{
	log_limited(LOG_LEVEL_WARNING, "refusing a client of --metrics: %s", reason);
	tcp_socket_abort(fd);
}

static int listen_on(union socket_address *address, struct error *error)
{
	static const struct acceptor_ops ops = { .name = "--metrics", .adopt = adopt, .refuse = refuse };
	int result = acceptor_bind(&metrics.acceptor, &ops, address, true);

	if (result == 0)
		result = acceptor_listen(&metrics.acceptor);
	return result < 0 ? port_explain_errno(error, result) : 0;
}

int metrics_open(const char *address, struct error *error)
{
	union socket_address socket_address;

	if (parse_address(address, &socket_address, error) < 0 || listen_on(&socket_address, error) < 0)
		return error_prefix(error, "cannot serve --metrics on '%s'", address);
	return 0;
}

int metrics_serve(struct error *error)
{
	if (!metrics.acceptor.ops)
		return 0;
	errno = 0;
	metrics.daemon =
		MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, answer, NULL,
				 MHD_OPTION_CONNECTION_TIMEOUT, IDLE_LIMIT_SECONDS, MHD_OPTION_END);
	if (!metrics.daemon)
		return error_set_errno(error, errno ? -errno : -EIO,
				       "cannot start the HTTP server for --metrics");
	metrics.watch = (struct watch){
		.ready = on_ready,
		.fd = MHD_get_daemon_info(metrics.daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
	};

	int result = reactor_watch(runtime_control(), &metrics.watch, EPOLLIN);

	if (result == 0)
		result = acceptor_start(&metrics.acceptor, runtime_control());
	return result < 0 ? error_set_errno(error, result, "cannot serve --metrics") : 0;
}

void metrics_close(void)
{
	if (metrics.daemon) {
		timer_stop(&metrics.timer);
		reactor_unwatch(runtime_control(), &metrics.watch);
		MHD_stop_daemon(metrics.daemon);
	}
	metrics.daemon = NULL;
	acceptor_close(&metrics.acceptor);
}
