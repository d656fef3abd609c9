/* Writes the first block of namespace 1, destroying what it held, and reads it back. */
#include <heddle/heddle.h>
#include <stdio.h>
#include <string.h>

static int transfer(struct heddle_queue *queue, struct heddle_namespace *ns, uint16_t op, char *data)
{
	struct heddle_io io = { .op = op, .ns = ns, .offset = 0, .length = 4096, .buffer = data };
	struct heddle_completion completion;
	int result = heddle_queue_submit(queue, &io);

	if (result == 0 && heddle_queue_wait(queue, &completion, 1, HEDDLE_FOREVER) == 1)
		result = completion.error;
	if (result)
		fprintf(stderr, "I/O failed: %s\n", strerror(-result));
	return result;
}

int main(int argc, char **argv)
{
	static char written[4096] = "Hello, NVMe", read_back[4096];
	struct heddle_error error = { .message = "usage: write_read 'trtype:TCP traddr:... subnqn:...'" };
	struct heddle_context *context = NULL;
	struct heddle_controller *controller;
	struct heddle_queue *queue;

	if (argc != 2 || heddle_context_create(NULL, &context, &error) ||
	    heddle_connect(context, argv[1], NULL, &controller, &error) ||
	    heddle_queue_create(controller, NULL, &queue, &error)) {
		fprintf(stderr, "%s\n", error.message);
		heddle_context_destroy(context);
		return 1;
	}

	struct heddle_namespace *ns = heddle_namespace_find(controller, 1);
	int failed = !ns || transfer(queue, ns, HEDDLE_OP_WRITE, written) ||
		     transfer(queue, ns, HEDDLE_OP_READ, read_back);

	if (!ns)
		fprintf(stderr, "there is no namespace 1\n");
	else if (!failed)
		printf("Read back: %.64s\n", read_back);
	heddle_queue_destroy(queue);
	heddle_context_destroy(context);
	return failed;
}
