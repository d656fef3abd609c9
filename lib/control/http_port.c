/* Opens JSON-RPC over HTTP as the command line asks. */
#include "control/http_port.h"

#include "nvmf/transport.h"
#include "reactor/runtime.h"
#include "rpc/http.h"
#include "rpc/http_server.h"
#include "util/log.h"

static struct rpc_http *http;

static bool is_loopback(const union socket_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
	return ntohl(address->ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static int read_files(const struct control_options *options, struct error *error)
{
	const struct rpc_http_files files = { options->http_credentials, options->http_certificate,
					      options->http_private_key };

	return rpc_http_create("--rpc-http", &files, &http, error);
}

static int open_port(const struct control_options *options, struct error *error)
{
	union socket_address address;

	if (http_parse_address(options->http, &address, error) < 0 || read_files(options, error) < 0)
		return error->code;

	int result = rpc_http_listen(http, &address);

	if (result < 0)
		return port_explain_errno(error, result);
	if (!options->http_certificate && !is_loopback(&address))
		log_warning("the password of --rpc-http crosses the network in clear text; give "
			    "--rpc-http-cert and --rpc-http-key for HTTPS");
	return 0;
}

int http_port_open(const struct control_options *options, struct error *error)
{
	if (options->http && open_port(options, error) < 0)
		return error_prefix(error, "cannot serve --rpc-http on '%s'", options->http);
	return 0;
}

int http_port_serve(rpc_dispatch_fn *dispatch, struct error *error)
{
	return http ? rpc_http_serve(http, runtime_control(), dispatch, error) : 0;
}

void http_port_close(void)
{
	if (http)
		rpc_http_close(http);
	http = NULL;
}

int http_port_check(const struct control_options *options, struct error *error)
{
	bool has_failed =
		options->http && (read_files(options, error) < 0 || rpc_http_check(http, error) < 0);

	http_port_close();
	return has_failed ? error_prefix(error, "--rpc-http") : 0;
}

bool http_port_pause(bool is_paused)
{
	return http && rpc_http_pause(http, is_paused);
}

uint64_t http_port_failed_logins(void)
{
	return http ? rpc_http_failed_logins(http) : 0;
}
