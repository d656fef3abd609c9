/* GET /metrics, through libmicrohttpd in the control thread's loop. */
#include "control/metrics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <microhttpd.h>

#include "control/counters.h"
#include "control/prometheus.h"
#include "nvme/socket_address.h"
#include "reactor/runtime.h"
#include "target/transport.h"
#include "util/text.h"

#define MAX_CONNECTIONS 16
#define IDLE_LIMIT_SECONDS 10

static struct {
	int listener;
	struct MHD_Daemon *daemon;
	struct watch watch;
	struct timer timer;
} metrics = { .listener = -1 };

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
	if (!colon || socket_address_from_nvme(socket_address, &address, error) < 0 ||
	    socket_address->ipv4.sin_port == 0)
		return error_set(error, -EINVAL,
				 "it is not a numeric address and a port, such as 127.0.0.1:9420");
	return 0;
}

static int listen_on(const union socket_address *address, struct error *error)
{
	const int on = 1;

	metrics.listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (metrics.listener < 0 ||
	    setsockopt(metrics.listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    bind(metrics.listener, &address->any, socket_address_length(address)) < 0 ||
	    listen(metrics.listener, MAX_CONNECTIONS) < 0)
		return port_explain_errno(error, -errno);
	return 0;
}

int metrics_open(const char *address, struct error *error)
{
	union socket_address socket_address;

	if (parse_address(address, &socket_address, error) < 0 || listen_on(&socket_address, error) < 0)
		return error_prefix(error, "cannot serve --metrics on '%s'", address);
	return 0;
}

/* NULL if there is no memory. */
static struct MHD_Response *make_report(void)
{
	json_t *report = counters_report();
	char *text = NULL;
	size_t length = 0;
	FILE *stream = report ? open_memstream(&text, &length) : NULL;
	bool is_whole = false;

	if (stream) {
		prometheus_print(stream, report);
		is_whole = !ferror(stream);
		is_whole &= fclose(stream) == 0;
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

int metrics_serve(struct error *error)
{
	if (metrics.listener < 0)
		return 0;
	metrics.daemon =
		MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, NULL, MHD_OPTION_LISTEN_SOCKET,
				 metrics.listener, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
				 MHD_OPTION_CONNECTION_TIMEOUT, IDLE_LIMIT_SECONDS, MHD_OPTION_END);
	/* It has the socket now, and has closed it if it failed. */
	metrics.listener = -1;
	if (!metrics.daemon)
		return error_set(error, -EIO, "cannot start the HTTP server for --metrics");
	metrics.watch = (struct watch){
		.ready = on_ready,
		.fd = MHD_get_daemon_info(metrics.daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
	};

	int result = reactor_watch(runtime_control(), &metrics.watch, EPOLLIN);

	return result < 0 ? error_set_errno(error, result, "cannot serve --metrics") : 0;
}

void metrics_close(void)
{
	if (metrics.daemon) {
		timer_stop(&metrics.timer);
		reactor_unwatch(runtime_control(), &metrics.watch);
		MHD_stop_daemon(metrics.daemon);
	}
	if (metrics.listener >= 0)
		close(metrics.listener);
	metrics.daemon = NULL;
	metrics.listener = -1;
}
