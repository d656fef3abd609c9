/* Where a request becomes a call. To follow an RPC, start at dispatch_request(). */
#pragma once

#include "control/call.h"

/* For rpc_server_serve(). A request that comes while the configuration is loading is queued. */
void dispatch_request(struct rpc_request *request, const char *method, const json_t *params);

/* Dispatches the queued requests again, after the daemon's state has changed. */
void dispatch_resume(void);

/* Validates the parameters and carries the call out. The call may finish inside this function. */
void dispatch_call(struct call *call, const json_t *params);
