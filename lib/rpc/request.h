/* The requests of one client, from their JSON value to their response. Private to this folder. */
#pragma once

#include "reactor/reactor.h"
#include "rpc/buffer.h"
#include "rpc/reply.h"

/* Embedded in a connection to the socket, and in a POST. */
struct rpc_session {
	struct reactor *reactor;
	rpc_dispatch_fn *dispatch;
	struct rpc_caller caller;
	struct task task; /* Deferred after each response. */
	struct rpc_buffer output;
	struct list requests;
	unsigned int unanswered;
	bool is_broken;
	bool lacks_memory;
};

/* A client that misses a response would wait for ever, so it is dropped. */
static inline void rpc_out_of_memory(struct rpc_session *session)
{
	session->is_broken = session->lacks_memory = true;
}

void rpc_session_init(struct rpc_session *session, struct reactor *reactor, rpc_dispatch_fn *dispatch_fn,
		      void (*work)(struct task *task));

/* Drops the requests that are unanswered, and the output. */
void rpc_session_release(struct rpc_session *session);

/* Takes over `value`, a request or a batch. Its response goes to the session's output, now or later. */
void rpc_request_accept(struct rpc_session *session, json_t *value);

/* Answers input that could not be parsed, with the error of frame.h. */
void rpc_requests_refuse(struct rpc_session *session, struct error *error);
