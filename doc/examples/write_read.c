/* Writes the first 4 KiB of a namespace, destroying what they held, and reads them back. */
#include <heddle/heddle.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	static char written[4096] = "Hello, NVMe", read_back[4096];
	struct heddle_error error = { .message = "usage: write_read nvme+tcp://HOST:PORT/NQN/NSID" };
	struct heddle_context *context = NULL;
	struct heddle_controller *controller;
	struct heddle_namespace *ns = NULL;
	struct heddle_queue *queue = NULL;

	if (argc == 2 && heddle_context_create(NULL, &context, &error) == 0 &&
	    heddle_connect(context, argv[1], NULL, &controller, &error) == 0)
		ns = heddle_namespace_default(controller, &error);

	int failed = !ns || heddle_queue_create(controller, NULL, &queue, &error) ||
		     heddle_write(queue, ns, written, sizeof(written), 0, &error) ||
		     heddle_flush(queue, ns, &error) ||
		     heddle_read(queue, ns, read_back, sizeof(read_back), 0, &error);

	if (failed)
		fprintf(stderr, "%s\n", error.message);
	else
		printf("Read back: %.64s\n", read_back);
	heddle_queue_destroy(queue);
	heddle_context_destroy(context);
	return failed;
}
