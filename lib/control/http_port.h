/* The port of --rpc-http. Without that flag, none of this does anything. */
#pragma once

#include "control/options.h"
#include "rpc/server.h"

/* It needs no runtime. Clients wait until http_port_serve(). */
int http_port_open(const struct control_options *options, struct error *error);
int http_port_serve(rpc_dispatch_fn *dispatch, struct error *error);
void http_port_close(void);

/* For an upgrade. The first reads the files, and opens nothing. The second is as rpc_http_pause(). */
int http_port_check(const struct control_options *options, struct error *error);
bool http_port_pause(bool is_paused);

uint64_t http_port_failed_logins(void);
