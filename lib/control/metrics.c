/* GET /metrics. */
#include "control/metrics.h"

#include <stdlib.h>
#include <string.h>

#include "control/counters.h"
#include "control/health.h"
#include "control/module.h"
#include "control/prometheus.h"
#include "control/space.h"
#include "nvmf/transport.h"
#include "reactor/runtime.h"
#include "rpc/http_server.h"
#include "schema/json_memory.h"

#define MAX_CONNECTIONS 16
#define CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Returns false if there is no memory for the counters. */
static bool print_all(FILE *stream)
{
	json_t *report = counters_report();

	if (!report)
		return false;
	prometheus_print(stream, report);
	json_decref(report);
	health_print(stream);
	space_print_metrics(stream);
	module_for_each(module) {
		if (module->print_metrics)
			module->print_metrics(stream);
	}
	return true;
}

/* Without memory for all of it, the connection is closed: a missing series would end an alert. */
static enum MHD_Result send_report(struct MHD_Connection *connection)
{
	unsigned int failures = json_memory_failures();
	char *text = NULL;
	size_t length = 0;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return MHD_NO;

	bool is_whole = print_all(stream) && !ferror(stream) && failures == json_memory_failures();
	enum MHD_Result result = MHD_NO;

	if (fclose(stream) == 0 && text && is_whole)
		result = http_respond(connection, MHD_HTTP_OK, CONTENT_TYPE, text, length, NULL, NULL);
	free(text);
	return result;
}

static enum MHD_Result answer(void *unused, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_size, void **state)
{
	static const char hint[] = "The metrics are at GET /metrics.\n";
	bool reads = strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;

	if (reads && strcmp(url, "/metrics") == 0)
		return send_report(connection);
	return http_respond(connection, reads ? MHD_HTTP_NOT_FOUND : MHD_HTTP_METHOD_NOT_ALLOWED,
			    CONTENT_TYPE, hint, strlen(hint), NULL, NULL);
}

static struct http_server server = { "--metrics", MAX_CONNECTIONS, .answer = answer };

int metrics_open(const char *address, struct error *error)
{
	union socket_address socket_address;
	int result = http_parse_address(address, &socket_address, error);

	health_init();
	if (result == 0 && (result = http_server_open(&server, &socket_address)) < 0)
		port_explain_errno(error, result);
	return result < 0 ? error_prefix(error, "cannot serve --metrics on '%s'", address) : 0;
}

int metrics_serve(struct error *error)
{
	return server.acceptor.ops ? http_server_serve(&server, runtime_control(), error) : 0;
}

void metrics_close(void)
{
	http_server_close(&server);
}
