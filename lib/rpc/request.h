/* The requests of a connection, from their JSON value to their response. Private to this folder. */
#pragma once

#include "rpc/connection.h"

/* Takes over `value`, a request or a batch. Its response goes to the connection's output, now or later. */
void rpc_request_accept(struct rpc_connection *connection, json_t *value);

/* Sends an error that belongs to no request. */
void rpc_requests_refuse(struct rpc_connection *connection, int code, const char *message);

/* Drops those that are unanswered. */
void rpc_requests_free(struct rpc_connection *connection);
