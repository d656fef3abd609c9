/* A transport that lives in this process: one host, with an I/O queue on each reactor, to one namespace. */
#pragma once

#include "nvmf/request.h"

#define DEPTH 128
#define BLOCK_SIZE 4096

/* A queue pair, and the host at its other end. */
struct loop {
	struct queue queue;
	struct reactor_poller source;
	struct nvme_connect_data connect_data;
	struct request *answered[DEPTH];
	struct request **answered_end;
	struct nvme_completion completion;
	uint64_t reads_left;
	uint64_t random;
	bool has_enabled;
	struct request requests[DEPTH];
};

/* These end the process at a failure. */
void need(int result, const struct error *error);
_Noreturn void fail_with_status(const struct request *request);

static inline void check_status(const struct request *request)
{
	if (unlikely(request->status))
		fail_with_status(request);
}

/* After runtime_start(). `start` gets each I/O queue on its reactor, and gives it other `ops`. */
_Noreturn void loop_run(struct bdev *(*create_bdev)(void), void (*start)(struct loop *loop));
