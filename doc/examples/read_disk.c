/* Describes a namespace on standard error, and copies all of its data to standard output. */
#include <heddle/heddle.h>
#include <inttypes.h>
#include <stdio.h>

static void show_event(void *user, const struct heddle_event *event)
{
	(void)user;
	fprintf(stderr, "%s %s\n", heddle_event_name(event->type), event->message);
}

static int copy(struct heddle_queue *queue, struct heddle_namespace *ns, struct heddle_error *error)
{
	static char buffer[1 << 20];
	struct heddle_namespace_info info = { .size = sizeof(info) };

	heddle_namespace_get_info(ns, &info);
	fprintf(stderr, "Namespace %" PRIu32 ": %" PRIu64 " bytes, in blocks of %" PRIu32 "\n", info.id,
		info.capacity, info.block_size);
	for (uint64_t offset = 0; offset < info.capacity; offset += sizeof(buffer)) {
		size_t length =
			info.capacity - offset < sizeof(buffer) ? info.capacity - offset : sizeof(buffer);

		if (heddle_read(queue, ns, buffer, length, offset, error))
			return 1;
		if (fwrite(buffer, length, 1, stdout) != 1 || fflush(stdout)) {
			snprintf(error->message, sizeof(error->message), "cannot write the output");
			return 1;
		}
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct heddle_connect_options options = { .size = sizeof(options), .on_event = show_event };
	struct heddle_error error = { .message = "usage: read_disk nvme+tcp://HOST:PORT/NQN/NSID >FILE" };
	struct heddle_context *context = NULL;
	struct heddle_controller *controller;
	struct heddle_namespace *ns = NULL;
	struct heddle_queue *queue = NULL;

	if (argc == 2 && heddle_context_create(NULL, &context, &error) == 0 &&
	    heddle_connect(context, argv[1], &options, &controller, &error) == 0)
		ns = heddle_namespace_default(controller, &error);

	int failed = !ns || heddle_queue_create(controller, NULL, &queue, &error) || copy(queue, ns, &error);

	if (failed)
		fprintf(stderr, "%s\n", error.message);
	heddle_queue_destroy(queue);
	heddle_context_destroy(context);
	return failed;
}
