/* A request as the code that answers it sees it, whether it came over the socket or over HTTP. */
#pragma once

#include <sys/socket.h>

#include <jansson.h>

#include "nvme/address.h"

enum rpc_code {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_METHOD_NOT_FOUND = -32601,
	RPC_INVALID_PARAMS = -32602,
	RPC_INTERNAL_ERROR = -32603,
	RPC_INVALID_STATE = -1,
};

struct rpc_request;

struct rpc_caller {
	const char *http_user;	     /* NULL for a client of the socket. */
	struct nvme_address address; /* Of a client over HTTP. */
	struct ucred process;	     /* Of a client of the socket. */
};

/*
 * Every request gets exactly one reply, in this call or later, also if its client has gone. `method` and
 * `params`, which may be NULL, are valid until then. The requests of a batch come one after the other.
 */
typedef void rpc_dispatch_fn(struct rpc_request *request, const char *method, const json_t *params);

/* Valid until the reply. */
const struct rpc_caller *rpc_request_caller(const struct rpc_request *request);

/* Takes over `result`. NULL stands for a failed allocation. */
void rpc_reply(struct rpc_request *request, json_t *result);

/* `code` is an rpc_code or a negative errno. `message` may hold any bytes. */
void rpc_reply_error(struct rpc_request *request, int code, const char *message);
