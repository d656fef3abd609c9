/* An asynchronous call of the API, from its _start function to the application's callback. */
#pragma once

#include "host/abi.h"
#include "host/loop.h"

struct host_operation {
	struct host_work work;
	heddle_done_fn *done;
	void *user;
	struct heddle_error error;
};

/* Returns NULL if memory is short. */
struct host_operation *host_operation_create(heddle_done_fn *done, void *user);

/* Needs the lock. `error` is NULL on success. The operation is freed after its callback. */
void host_operation_end(struct host_loop *loop, struct host_operation *operation, const struct error *error);
