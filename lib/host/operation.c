/* Asynchronous calls of the API. */
#include "host/operation.h"

#include <stdlib.h>

static void run_operation(struct host_work *work)
{
	struct host_operation *operation = container_of(work, struct host_operation, work);

	if (operation->done)
		operation->done(operation->user, operation->error.code ? &operation->error : NULL);
	free(operation);
}

struct host_operation *host_operation_create(heddle_done_fn *done, void *user)
{
	struct host_operation *operation = malloc(sizeof(*operation));

	if (operation)
		*operation = (struct host_operation){ .work.run = run_operation, .done = done, .user = user };
	return operation;
}

void host_operation_end(struct host_loop *loop, struct host_operation *operation, const struct error *error)
{
	assert(!list_is_linked(&operation->work.link));
	if (error)
		host_export_error(&operation->error, error);
	host_loop_defer(loop, &operation->work);
}
