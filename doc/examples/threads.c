/*
 * Threads share a controller, and each has a queue of its own, so their I/O takes no lock. Each writes one
 * MiB of namespace 1, destroying what it held, and checks it.
 */
#include <heddle/heddle.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define THREADS 4
#define SHARE (1 << 20)

struct worker {
	pthread_t thread;
	struct heddle_controller *controller;
	struct heddle_namespace *ns;
	int number;
	struct heddle_error error;
	char *written;
	char *read_back;
};

static int transfer(struct worker *worker, struct heddle_queue *queue, uint16_t op, char *data)
{
	struct heddle_io io = { .op = op, .ns = worker->ns, .length = SHARE, .buffer = data };
	struct heddle_completion completion = { 0 };
	struct heddle_error *error = &worker->error;

	io.offset = (uint64_t)worker->number * SHARE;
	completion.error = heddle_queue_submit(queue, &io);
	/* Polling gives the lowest latency. heddle_queue_wait() would sleep instead. */
	while (!completion.error && heddle_queue_poll(queue, &completion, 1) == 0)
		continue;
	if (completion.error)
		heddle_completion_describe(worker->controller, &completion, error->message,
					   sizeof(error->message));
	error->code = completion.error;
	return error->code;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct heddle_queue *queue;

	if (heddle_queue_create(worker->controller, NULL, &queue, &worker->error))
		return NULL;
	memset(worker->written, 'A' + worker->number, SHARE);
	if (transfer(worker, queue, HEDDLE_OP_WRITE, worker->written) == 0 &&
	    transfer(worker, queue, HEDDLE_OP_READ, worker->read_back) == 0 &&
	    memcmp(worker->written, worker->read_back, SHARE) != 0)
		worker->error = (struct heddle_error){ -EILSEQ, "the data differs" };
	heddle_queue_destroy(queue);
	return NULL;
}

static int run(struct heddle_controller *controller, struct heddle_namespace *ns, char buffers[][2][SHARE])
{
	struct worker workers[THREADS];
	int started = 0;
	int succeeded = 0;

	for (; started < THREADS; started++) {
		struct worker *worker = &workers[started];

		*worker = (struct worker){ .controller = controller, .ns = ns, .number = started };
		worker->written = buffers[started][0];
		worker->read_back = buffers[started][1];
		if (pthread_create(&worker->thread, NULL, work, worker))
			break;
	}
	for (int i = 0; i < started; i++) {
		pthread_join(workers[i].thread, NULL);
		printf("Thread %d: %s\n", i, workers[i].error.code ? workers[i].error.message : "verified");
		succeeded += workers[i].error.code == 0;
	}
	return succeeded != THREADS;
}

int main(int argc, char **argv)
{
	static _Alignas(4096) char buffers[THREADS][2][SHARE];
	struct heddle_error error = { .message = "usage: threads TRANSPORT" };
	struct heddle_context *context = NULL;
	struct heddle_controller *controller;
	struct heddle_region *region;
	int failed = 1;

	/* RDMA and PCIe devices reach registered memory without a copy. */
	if (argc != 2 || heddle_context_create(NULL, &context, &error) ||
	    heddle_region_register(context, buffers, sizeof(buffers), &region, &error) ||
	    heddle_connect(context, argv[1], NULL, &controller, &error))
		fprintf(stderr, "%s\n", error.message);
	else if (!heddle_namespace_find(controller, 1))
		fprintf(stderr, "there is no namespace 1\n");
	else
		failed = run(controller, heddle_namespace_find(controller, 1), buffers);
	heddle_context_destroy(context);
	return failed;
}
