/* JSON-RPC's envelopes: checking a request's, going through a batch, and writing the responses. */
#include "rpc/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "schema/json_memory.h"
#include "util/text.h"

/* A batch's responses are sent together. Its requests that come after this much are refused. */
#define MAX_BATCH_RESPONSE (32 * MIB)

/* A single request, or a batch with its current one. */
struct rpc_request {
	struct list link;
	struct rpc_session *session;
	struct timer next_in_batch;
	json_t *value;
	size_t position;
	json_t *id; /* NULL for a notification. */
	struct rpc_buffer response;
};

/* Takes over `value`. */
static void write_response(struct rpc_session *session, struct rpc_buffer *buffer, json_t *id,
			   const char *key, json_t *value)
{
	json_t *response = json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", id, key, value);

	if (json_dump_callback(response, rpc_buffer_append, buffer, JSON_COMPACT) < 0 || buffer->has_gap)
		rpc_out_of_memory(session);
	json_decref(response);
}

static void write_text(struct rpc_session *session, struct rpc_buffer *buffer, const char *text)
{
	if (rpc_buffer_append(text, strlen(text), buffer) < 0)
		rpc_out_of_memory(session);
}

/* Only whole responses go out. */
static void send_response(struct rpc_session *session, const struct rpc_buffer *response)
{
	if (!session->is_broken &&
	    rpc_buffer_append(response->bytes, rpc_buffer_length(response), &session->output) < 0)
		rpc_out_of_memory(session);
}

static json_t *error_object(int code, const char *message)
{
	char escaped[2 * ERROR_MESSAGE_SIZE];

	text_escape(escaped, sizeof(escaped), message);
	return json_pack("{s:i, s:s}", "code", code, "message", escaped);
}

void rpc_requests_refuse(struct rpc_session *session, struct error *error)
{
	int code = error->code == -ENOMEM ? -ENOMEM : RPC_PARSE_ERROR;
	struct rpc_buffer response = { 0 };

	if (code == RPC_PARSE_ERROR)
		error_prefix(error, "Parse error");
	write_response(session, &response, NULL, "error", error_object(code, error->message));
	write_text(session, &response, "\n");
	send_response(session, &response);
	free(response.bytes);
}

static bool is_batch(const struct rpc_request *request)
{
	return json_array_size(request->value) > 0;
}

static void free_request(struct rpc_request *request)
{
	list_remove(&request->link);
	timer_stop(&request->next_in_batch);
	assert(request->session->unanswered > 0);
	request->session->unanswered--;
	json_decref(request->value);
	free(request->response.bytes);
	free(request);
}

static void dispatch(struct rpc_request *request)
{
	json_t *call = is_batch(request) ? json_array_get(request->value, request->position) : request->value;
	json_t *id = json_object_get(call, "id");
	bool id_is_valid = json_is_string(id) || json_is_number(id) || json_is_null(id);
	unsigned int failures = json_memory_failures();
	const char *version = "2.0";
	json_t *params = NULL;
	const char *method;
	json_error_t shape;
	struct error error;

	request->id = id_is_valid ? id : json_null();
	if (json_unpack_ex(call, &shape, JSON_STRICT, "{s:s, s?s, s?o, s?o}", "method", &method, "jsonrpc",
			   &version, "id", &id, "params", &params) < 0)
		error_format(&error, 0, "it must be {\"jsonrpc\", \"id\", \"method\", \"params\"}: %s",
			     shape.text);
	else if (strcmp(version, "2.0") != 0)
		error_format(&error, 0, "'jsonrpc' must be \"2.0\"");
	else if (id && !id_is_valid)
		error_format(&error, 0, "'id' must be a string, a number or null");
	else if (params && !json_is_object(params) && !json_is_array(params) && !json_is_null(params))
		error_format(&error, 0, "'params' must be an object");
	else if (rpc_buffer_length(&request->response) > MAX_BATCH_RESPONSE)
		error_format(&error, 0, "the batch's response has passed %lu MiB; send smaller batches",
			     MAX_BATCH_RESPONSE / MIB);
	else {
		request->id = id;
		request->session->dispatch(request, method, params);
		return;
	}
	error_prefix(&error, "Invalid request");
	if (failures == json_memory_failures())
		rpc_reply_error(request, RPC_INVALID_REQUEST, error.message);
	else
		rpc_reply(request, NULL);
}

static void continue_batch(struct timer *timer)
{
	dispatch(container_of(timer, struct rpc_request, next_in_batch));
}

static void answer(struct rpc_request *request, const char *key, json_t *value)
{
	struct rpc_session *session = request->session;
	struct rpc_buffer *response = &request->response;

	if (request->id && is_batch(request))
		write_text(session, response, rpc_buffer_length(response) ? "," : "[");
	if (request->id)
		write_response(session, response, request->id, key, value);
	else
		json_decref(value);
	if (++request->position < json_array_size(request->value)) {
		reactor_start_timer(session->reactor, &request->next_in_batch, 1, continue_batch);
		return;
	}
	if (rpc_buffer_length(response))
		write_text(session, response, is_batch(request) ? "]\n" : "\n");
	send_response(session, response);
	free_request(request);
	reactor_defer(session->reactor, &session->task);
}

void rpc_reply(struct rpc_request *request, json_t *result)
{
	if (result)
		answer(request, "result", result);
	else
		rpc_reply_error(request, -ENOMEM, "Cannot allocate memory");
}

void rpc_reply_error(struct rpc_request *request, int code, const char *message)
{
	answer(request, "error", error_object(code, message));
}

void rpc_request_accept(struct rpc_session *session, json_t *value)
{
	struct rpc_request *request = malloc(sizeof(*request));

	if (!request) {
		json_decref(value);
		rpc_out_of_memory(session);
		return;
	}
	*request = (struct rpc_request){ .session = session, .value = value };
	list_append(&session->requests, &request->link);
	session->unanswered++;
	dispatch(request);
}

const struct rpc_caller *rpc_request_caller(const struct rpc_request *request)
{
	return &request->session->caller;
}

void rpc_session_init(struct rpc_session *session, struct reactor *reactor, rpc_dispatch_fn *dispatch_fn,
		      void (*work)(struct task *task))
{
	*session = (struct rpc_session){ .reactor = reactor, .dispatch = dispatch_fn, .task.run = work };
	list_init(&session->requests);
}

void rpc_session_release(struct rpc_session *session)
{
	list_for_each_safe(struct rpc_request, request, &session->requests, link)
		free_request(request);
	task_cancel(&session->task);
	free(session->output.bytes);
}
