/* The rig's messages between the test and the reactors. */
#include "rig.h"

#include <stdlib.h>

#include "bdev/lock.h"
#include "bdev/module.h"
#include "bdev/pool.h"
#include "module/malloc/malloc.h"

int rig_start(void **state)
{
	struct runtime_options options = { .idle_spin = 0 };
	struct error error;
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&options.cores) < RIG_REACTORS; core++) {
		if (CPU_ISSET(core, &allowed))
			CPU_SET(core, &options.cores);
	}
	return runtime_start(&options, &error) || bdev_pools_start(&BDEV_POOL_DEFAULTS, &error);
}

int rig_stop(void **state)
{
	int outcome = 0;

	bdev_pools_stop(rig_note_done, &outcome);
	rig_until(outcome);
	runtime_stop();
	return 0;
}

void rig_note_done(void *context, const struct error *error)
{
	*(int *)context = error ? error->code : 1;
	reactor_quit(runtime_control());
}

int rig_delete_all(void **state)
{
	int outcome = 0;

	bdev_delete_all(rig_note_done, &outcome);
	rig_until(outcome);
	return 0;
}

static void end_turn(struct timer *timer)
{
	reactor_quit(runtime_control());
}

void rig_turn(uint64_t deadline)
{
	struct timer timer = { 0 };

	assert_true(clock_now() < deadline);
	reactor_start_timer(runtime_control(), &timer, MILLISECOND, end_turn);
	reactor_run(runtime_control());
	timer_stop(&timer);
}

void rig_delete(struct bdev *bdev)
{
	int outcome = 0;

	bdev_delete(bdev, rig_note_done, &outcome);
	rig_until(outcome);
}

struct bdev *rig_ram_disk(const char *name, uint64_t block_count)
{
	struct bdev_malloc_options options = {
		.name = name, .block_count = block_count, .block_size = 512, .numa_node = -1
	};
	struct bdev *bdev = NULL;
	struct error error;

	assert_int_equal(bdev_malloc_create(&options, &bdev, &error), 0);
	return bdev;
}

static void finished(struct reactor_iter *iter)
{
	container_of(iter, struct user, iter)->is_done = true;
	reactor_quit(runtime_control());
}

static void on_each_reactor(struct user *user,
			    void (*run)(struct reactor_iter *iter, struct reactor *reactor))
{
	user->is_done = false;
	for_each_reactor(&user->iter, run, runtime_control(), finished);
	rig_until(user->is_done);
}

static void pass_by(struct reactor_iter *iter, struct reactor *reactor)
{
	for_each_reactor_continue(iter);
}

void rig_settle(void)
{
	struct user nobody;

	on_each_reactor(&nobody, pass_by);
}

static void open_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	struct user *user = container_of(iter, struct user, iter);

	if (bdev_channel_open(user->claim.bdev, reactor, &user->channels[reactor->index]) < 0)
		abort();
	for_each_reactor_continue(iter);
}

static void close_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	bdev_channel_close(container_of(iter, struct user, iter)->channels[reactor->index]);
	for_each_reactor_continue(iter);
}

static void note_event(struct bdev_claim *claim, enum bdev_event event)
{
	struct user *user = container_of(claim, struct user, claim);

	user->removed |= event == BDEV_EVENT_REMOVED;
	user->resizes += event == BDEV_EVENT_RESIZED;
}

void user_open(struct user *user, struct bdev *bdev)
{
	struct error error;

	*user = (struct user){ .claim = { .owner = "the test", .event = note_event } };
	assert_int_equal(bdev_claim(bdev, &user->claim, &error), 0);
	on_each_reactor(user, open_channel);
}

void user_close(struct user *user)
{
	on_each_reactor(user, close_channel);
	bdev_release(&user->claim);
}

static void report_end(struct message *message)
{
	container_of(message, struct request, message)->ended = true;
	reactor_quit(runtime_control());
}

static void request_done(struct bdev_io *io)
{
	struct request *request = container_of(io, struct request, io);

	/* cmocka's assertions work only on the test's own thread. */
	if (request->submitting || request->completions++ > 0)
		abort();
	reactor_send(runtime_control(), &request->message, report_end);
}

static void submit_on_reactor(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	request->submitting = true;
	request->result = request->holds_lock ? bdev_submit_locked(request->channel, &request->io)
					      : bdev_submit(request->channel, &request->io);
	request->submitting = false;
	if (request->result < 0)
		reactor_send(runtime_control(), message, report_end);
}

void request_init(struct request *request, const struct user *user, enum bdev_io_type type, uint64_t block,
		  uint32_t block_count, void *data)
{
	*request = (struct request){
		.io = { .type = type, .block = block, .block_count = block_count, .done = request_done },
		.iov[0] = { data, (size_t)block_count * user->claim.bdev->block_size },
	};
	request->io.iov = request->iov;
	request->io.iov_count = data != NULL;
}

void request_submit(struct request *request, struct user *user, unsigned int reactor)
{
	request->channel = user->channels[reactor % runtime_reactor_count()];
	reactor_send(request->channel->reactor, &request->message, submit_on_reactor);
}

int request_wait(struct request *request)
{
	rig_until(request->ended);
	return request->result < 0 ? request->result : (int)nvme_status_code(request->io.status);
}

int user_do(struct user *user, enum bdev_io_type type, uint64_t block, uint32_t block_count, void *data)
{
	struct request request;

	request_init(&request, user, type, block, block_count, data);
	request_submit(&request, user, 0);
	return request_wait(&request);
}

uint64_t user_seek(struct user *user, enum bdev_io_type type, uint64_t block, uint32_t block_count)
{
	struct request request;

	request_init(&request, user, type, block, block_count, NULL);
	request_submit(&request, user, 0);
	assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
	return block + request.io.skipped_blocks;
}
