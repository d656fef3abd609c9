/*
 * Standard input is a socket. For each byte from it, this uses libheddle from a new context to its end, and
 * answers with a line: "ok", or what failed. Each visit has a new thread, so that what the library keeps
 * for a thread is made and freed again.
 *
 * usage: visit TRANSPORT HOST_NQN DHCHAP_KEY DHCHAP_CTRLR_KEY PSK
 */
#include <heddle/heddle.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Too much for a capsule. */
static char written[65536];
static char read_back[sizeof(written)];

static int fail(struct heddle_error *error, const char *text)
{
	snprintf(error->message, sizeof(error->message), "%s", text);
	return -1;
}

static int execute(struct heddle_controller *controller, struct heddle_queue *queue, uint16_t op, char *data,
		   struct heddle_error *error)
{
	struct heddle_io io = {
		.op = op,
		.ns = heddle_namespace_find(controller, 1),
		.length = data ? sizeof(written) : 0,
		.buffer = data,
	};
	struct heddle_completion completion;

	if (!io.ns)
		return fail(error, "WRONG: connected without the namespace");

	int result = heddle_queue_submit(queue, &io);

	if (result == 0)
		result = heddle_queue_wait(queue, &completion, 1, HEDDLE_FOREVER);
	if (result != 1)
		return fail(error, strerror(-result));
	if (completion.error)
		heddle_completion_describe(controller, &completion, error->message, sizeof(error->message));
	return completion.error;
}

static int use(struct heddle_controller *controller, struct heddle_error *error)
{
	struct heddle_queue *queue;

	if (heddle_queue_create(controller, NULL, &queue, error) < 0)
		return -1;
	memset(written, written[0] + 1, sizeof(written));

	int failed = execute(controller, queue, HEDDLE_OP_WRITE, written, error) ||
		     execute(controller, queue, HEDDLE_OP_FLUSH, NULL, error) ||
		     execute(controller, queue, HEDDLE_OP_READ, read_back, error);

	heddle_queue_destroy(queue);
	if (!failed && memcmp(written, read_back, sizeof(written)) != 0)
		return fail(error, "WRONG: other data was read");
	return -failed;
}

static int note_entry(void *count, const struct heddle_discovery_entry *entry)
{
	*(int *)count += entry->type == HEDDLE_DISCOVERY_SUBSYSTEM;
	return 0;
}

static int discover(struct heddle_context *context, const char *transport,
		    const struct heddle_connect_options *options, struct heddle_error *error)
{
	int count = 0;

	if (heddle_discover(context, transport, options, note_entry, &count, error) < 0)
		return -1;
	return count == 1 ? 0 : fail(error, "WRONG: the subsystem was not discovered");
}

static int visit(const char *transport, const struct heddle_connect_options *options,
		 struct heddle_error *error)
{
	struct heddle_controller *controller;
	struct heddle_context *context;
	int result;

	if (heddle_context_create(NULL, &context, error) < 0)
		return -1;
	if (!strstr(transport, "subnqn:")) {
		result = discover(context, transport, options, error);
	} else if ((result = heddle_connect(context, transport, options, &controller, error)) == 0) {
		result = use(controller, error);
		heddle_disconnect(controller);
	}
	heddle_context_destroy(context);
	return result;
}

struct errand {
	const char *transport;
	const struct heddle_connect_options *options;
	struct heddle_error error;
};

static void *run_errand(void *argument)
{
	struct errand *errand = argument;

	if (visit(errand->transport, errand->options, &errand->error) == 0)
		snprintf(errand->error.message, sizeof(errand->error.message), "ok");
	return NULL;
}

int main(int count, char **arguments)
{
	if (count != 6)
		return 2;

	const struct heddle_connect_options options = {
		.size = sizeof(options),
		.flags = HEDDLE_CONNECT_NO_RECONNECT,
		.host_nqn = arguments[2],
		.dhchap_key = *arguments[3] ? arguments[3] : NULL,
		.dhchap_ctrlr_key = *arguments[4] ? arguments[4] : NULL,
		.psk = *arguments[5] ? arguments[5] : NULL,
	};
	struct errand errand = { .transport = arguments[1], .options = &options };
	char line[sizeof(errand.error.message) + 1];

	while (read(STDIN_FILENO, line, 1) == 1) {
		pthread_t thread;
		int failure = pthread_create(&thread, NULL, run_errand, &errand);

		if (!failure)
			pthread_join(thread, NULL);

		int length = snprintf(line, sizeof(line), "%s\n",
				      failure ? strerror(failure) : errand.error.message);

		if (write(STDIN_FILENO, line, (size_t)length) != length)
			return 1;
	}
	return 0;
}
