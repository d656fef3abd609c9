/* The model check. Each worker has a region of its own, so that I/Os in flight together never overlap. */
#include "rig.h"

#include <stdlib.h>

#define WORKERS 8
#define MAX_MISALIGNMENT 4096

struct worker {
	struct request request;
	uint64_t first_block;
	char *buffer;
	char *data; /* In the buffer. */
};

struct model {
	struct user user;
	const struct bdev *bdev;
	uint64_t seed;
	uint32_t worker_blocks;
	char *bytes;
	struct worker workers[WORKERS];
};

/* Mostly whole sectors, which direct I/O takes as they are; else any lengths, but few to a block. */
static void cut_into_segments(struct model *model, struct worker *worker)
{
	struct request *request = &worker->request;
	size_t unit = random_below(&model->seed, 4) ? 512 : 1;
	size_t left = request->iov[0].iov_len;
	size_t count = 1 + random_below(&model->seed, RIG_SEGMENTS);
	char *next = worker->data;

	for (request->io.iov_count = 0; left > 0; count--) {
		size_t length =
			model->bdev->block_size + random_below(&model->seed, 2 * left / count) / unit * unit;

		length = count == 1 ? left : MIN(length, left);
		request->iov[request->io.iov_count++] = (struct iovec){ next, length };
		next += length;
		left -= length;
	}
}

static enum bdev_io_type pick_type(struct model *model)
{
	enum bdev_io_type type =
		random_below(&model->seed, random_below(&model->seed, 2) ? 2 : BDEV_IO_COPY + 1);

	if (!bdev_supports(model->bdev, type) ||
	    (type == BDEV_IO_UNMAP && !model->bdev->unmapped_reads_zeros))
		return BDEV_IO_WRITE_ZEROES;
	return type;
}

static void start_step(struct model *model, struct worker *worker)
{
	uint64_t *seed = &model->seed;
	size_t block_size = model->bdev->block_size;
	enum bdev_io_type type = pick_type(model);
	uint32_t span = type == BDEV_IO_COPY ? model->worker_blocks / 2 : model->worker_blocks;
	uint32_t count = 1 + (uint32_t)random_below(seed, random_below(seed, 3) ? MIN(span, 16) : span);
	uint64_t block = worker->first_block + random_below(seed, span - count + 1);
	char *expected = model->bytes + block * block_size;

	worker->data = worker->buffer + (random_below(seed, 4) ? 0 : random_below(seed, MAX_MISALIGNMENT));
	request_init(&worker->request, &model->user, type, block, count,
		     type <= BDEV_IO_WRITE ? worker->data : NULL);
	worker->request.io.flags = (random_below(seed, 16) ? 0 : BDEV_IO_FUA) |
				   (random_below(seed, 2) ? 0 : BDEV_IO_MAY_DEALLOCATE);
	if (type <= BDEV_IO_WRITE) {
		for (size_t i = 0; i < count * block_size; i += sizeof(uint64_t))
			memcpy(worker->data + i, &(uint64_t){ random_next(seed) }, sizeof(uint64_t));
		cut_into_segments(model, worker);
	}
	if (type == BDEV_IO_WRITE) {
		memcpy(expected, worker->data, count * block_size);
	} else if (type == BDEV_IO_COPY) {
		worker->request.io.source_block =
			worker->first_block + span + random_below(seed, span - count + 1);
		memcpy(expected, model->bytes + worker->request.io.source_block * block_size,
		       count * block_size);
	} else if (type == BDEV_IO_WRITE_ZEROES || type == BDEV_IO_UNMAP) {
		memset(expected, 0, count * block_size);
	}
	request_submit(&worker->request, &model->user, (unsigned int)random_below(seed, RIG_REACTORS));
}

static void finish_step(struct model *model, struct worker *worker)
{
	const struct bdev_io *io = &worker->request.io;
	size_t block_size = model->bdev->block_size;

	assert_int_equal(request_wait(&worker->request), NVME_STATUS_SUCCESS);
	if (io->type == BDEV_IO_READ)
		assert_true(memcmp(worker->data, model->bytes + io->block * block_size,
				   io->block_count * block_size) == 0);
}

void check_against_model(struct bdev *bdev, uint64_t seed, unsigned int steps)
{
	struct model model = { .bdev = bdev,
			       .seed = seed,
			       .worker_blocks = (uint32_t)(bdev->block_count / WORKERS) };
	size_t worker_size = (size_t)model.worker_blocks * bdev->block_size;

	model.bytes = calloc(WORKERS, worker_size);
	user_open(&model.user, bdev);
	for (unsigned int i = 0; i < WORKERS; i++) {
		model.workers[i].first_block = (uint64_t)i * model.worker_blocks;
		model.workers[i].buffer = aligned_alloc(4096, ROUND_UP(worker_size, 4096) + MAX_MISALIGNMENT);
		start_step(&model, &model.workers[i]);
	}
	for (unsigned int step = 0; step < steps; step++) {
		finish_step(&model, &model.workers[step % WORKERS]);
		start_step(&model, &model.workers[step % WORKERS]);
	}
	for (struct worker *worker = model.workers; worker < model.workers + WORKERS; worker++) {
		finish_step(&model, worker);
		worker->data = worker->buffer;
		request_init(&worker->request, &model.user, BDEV_IO_READ, worker->first_block,
			     model.worker_blocks, worker->data);
		request_submit(&worker->request, &model.user, 0);
		finish_step(&model, worker);
		free(worker->buffer);
	}
	user_close(&model.user);
	free(model.bytes);
}
