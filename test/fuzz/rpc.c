/*
 * JSON-RPC up to the validated parameters; no handler runs. An input whose first byte is odd builds a call of
 * any method from its descriptor. Any other is a client's stream, cut into pieces of that byte's size.
 */
#include "fuzz.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "calls.h"
#include "rpc/connection.h"
#include "rpc/frame.h"
#include "schema/json_memory.h"
#include "schema/words.h"

static json_t *build_object(const struct param *params, struct input *input);

static json_t *build_string(const struct param *param, struct input *input)
{
	const char *words = param->choices ? param->choices : param->harmless;
	char word[WORD_SIZE];

	if (words)
		return json_string(words_at(words, take_byte(input) % 16, word));

	char *text = take_text(input);
	json_t *value = json_sprintf("%s", text[0] ? text : "x");

	free(text);
	return value;
}

static json_t *build_any(struct input *input)
{
	char *text = take_text(input);
	json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);

	free(text);
	return value;
}

/* Of the right type, and most often at a limit. */
static json_t *build_value(const struct param *param, uint8_t choice, struct input *input)
{
	if (param->type == TYPE_STRING)
		return build_string(param, input);
	if (param->type == TYPE_BOOLEAN)
		return json_boolean(choice & 1);
	if (param->type == TYPE_OBJECT)
		return build_object(param->members, input);
	if (param->type == TYPE_INTEGER) {
		uint64_t limit = (uint64_t)(choice & 1 ? param->maximum : param->minimum);

		limit += choice & 2 ? take_number(input, 8) : 0;
		return json_integer((json_int_t)limit);
	}

	json_t *array = json_array();

	for (int i = 0; i < choice % 4; i++)
		json_array_append_new(array, param->type == TYPE_STRINGS
						     ? build_string(param, input)
						     : build_object(param->members, input));
	return array;
}

/* A byte for each parameter: 0 leaves out one that is optional, and from 0xf0 any JSON text follows. */
static json_t *build_object(const struct param *params, struct input *input)
{
	json_t *object = json_object();

	params_for_each(param, params) {
		uint8_t choice = take_byte(input);

		if (choice >= 0xf0)
			json_object_set_new(object, param->name, build_any(input));
		else if (choice || (param->traits & REQUIRED))
			json_object_set_new(object, param->name, build_value(param, choice, input));
	}
	return object;
}

static const struct method *method_at(size_t index)
{
	for (const struct method_group *group = schema_groups; group->title; group++) {
		for (const struct method *method = group->methods; method->name; method++) {
			if (index-- == 0)
				return method;
		}
	}
	return NULL;
}

static void fuzz_call(struct input input)
{
	const struct method *method = method_at(take_byte(&input));
	struct error error;

	require(!method_at(UINT8_MAX + 1));
	if (!method)
		return;

	json_t *params = build_object(method->params, &input);
	json_t *checked = check_call(method, params, &error);

	require(checked || error.code != -ENOMEM);
	json_decref(checked);
	json_decref(params);
}

/* The values of a stream that arrives `step` bytes at a time, up to its first mistake. */
static json_t *frame_all(struct input input, size_t step)
{
	json_t *values = json_array();
	struct frame frame = { 0 };
	struct error error;

	for (size_t arrived = 0; arrived < input.size;) {
		ssize_t size;

		arrived = MIN(arrived + step, input.size);
		do {
			json_t *value;

			size = frame_next(&frame, (const char *)input.data, arrived, &value, &error);
			if (size < 0)
				return values;
			require((size_t)size <= arrived);
			if (value)
				json_array_append_new(values, value);
			take_part(&input, (size_t)size);
			arrived -= (size_t)size;
		} while (size > 0 && arrived > 0);
	}
	return values;
}

static void dispatch(struct rpc_request *request, const char *name, const json_t *params)
{
	const struct method *method = schema_find(name);
	struct error error;
	json_t *checked = method ? check_call(method, params, &error) : NULL;

	if (checked)
		rpc_reply(request, checked);
	else if (method)
		rpc_reply_error(request, RPC_INVALID_PARAMS, error.message);
	else
		rpc_reply_error(request, RPC_METHOD_NOT_FOUND, name);
}

static struct reactor reactor;

static void quit(struct task *task)
{
	reactor_quit(&reactor);
}

/* Sends the stream to the real server, and returns all that it answers before it hangs up. */
static char *converse(struct input input)
{
	struct rpc_clients clients = { .reactor = &reactor, .dispatch = dispatch };
	struct task last = { .run = quit };
	char *answers;
	size_t size;
	FILE *output = open_memstream(&answers, &size);
	int ends[2];

	list_init(&clients.connections);
	require(output && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	require(write(ends[0], input.data, input.size) == (ssize_t)input.size);
	shutdown(ends[0], SHUT_WR);
	rpc_connection_open(&clients, ends[1]);
	for (size_t passes = 0; !list_is_empty(&clients.connections); passes++) {
		char bytes[4096];

		require(passes < 100 + 10 * input.size);
		reactor.next_kernel_check = 0;
		reactor_defer(&reactor, &last);
		reactor_run(&reactor);
		for (ssize_t length; (length = read(ends[0], bytes, sizeof(bytes))) > 0;)
			fwrite(bytes, 1, (size_t)length, output);
	}
	require(clients.count == 0 && fclose(output) == 0);
	close(ends[0]);
	return answers;
}

/* How many of the requests or responses in a value, which may be a batch, have an ID that is not null. */
static size_t count_ids(const json_t *value)
{
	size_t count = 0;

	for (size_t i = 0; i < MAX(json_array_size(value), 1); i++) {
		const json_t *id =
			json_object_get(json_is_array(value) ? json_array_get(value, i) : value, "id");

		count += json_is_string(id) || json_is_number(id);
	}
	return count;
}

/* How the stream is cut changes nothing. Every answer is a line of JSON, and every ID gets one. */
static void fuzz_stream(struct input input, size_t step)
{
	json_t *whole = frame_all(input, input.size);
	json_t *pieces = frame_all(input, MAX(step, input.size / 32 + 1));
	char *answers = converse(input);
	size_t unanswered = 0;
	char *rest;

	require(json_equal(whole, pieces));
	for (size_t i = 0; i < json_array_size(whole); i++)
		unanswered += count_ids(json_array_get(whole, i));
	for (char *line = strtok_r(answers, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		json_t *answer = json_loads(line, 0, NULL);

		require(answer);
		unanswered -= count_ids(answer);
		json_decref(answer);
	}
	require(unanswered == 0);
	free(answers);
	json_decref(whole);
	json_decref(pieces);
}

/* As the body of a POST, it is taken only if a stream would give just that value. */
static void fuzz_body(struct input input)
{
	json_t *values = frame_all(input, input.size);
	struct error error;
	json_t *value;

	if (frame_only((const char *)input.data, input.size, &value, &error) == 0)
		require(json_array_size(values) == 1 && json_equal(value, json_array_get(values, 0)));
	else
		require(!value && error.message[0]);
	json_decref(value);
	json_decref(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, MIN(size, 32 * KIB) };
	uint8_t first = take_byte(&input);
	struct error error;

	if (!reactor.started) {
		json_memory_watch();
		require(reactor_init(&reactor, NEVER, &error) == 0);
	}
	if (first & 1) {
		fuzz_call(input);
	} else {
		fuzz_stream(input, first / 2);
		fuzz_body(input);
	}
	return 0;
}
