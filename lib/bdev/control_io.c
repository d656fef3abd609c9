/* I/O from the control thread. The first reactor does it, so that no module needs a channel elsewhere. */
#include "bdev/core.h"

static void finish(struct message *message)
{
	struct bdev_control_io *control_io = container_of(message, struct bdev_control_io, message);
	struct bdev *bdev = control_io->bdev;

	control_io->done(control_io);
	bdev_put(bdev);
}

static void io_done(struct bdev_io *io)
{
	bdev_channel_close(io->channel);
	reactor_send(runtime_control(), &container_of(io, struct bdev_control_io, io)->message, finish);
}

static void submit_on_reactor(struct message *message)
{
	struct bdev_control_io *control_io = container_of(message, struct bdev_control_io, message);
	struct bdev_io *io = &control_io->io;
	struct bdev_channel *channel = NULL;
	int result = bdev_channel_open(control_io->bdev, runtime_reactor(0), &channel);

	if (result == 0)
		result = bdev_submit(channel, io);
	if (result == 0)
		return;
	if (channel)
		bdev_channel_close(channel);
	io->status = bdev_status_from_errno(result, io->type);
	reactor_send(runtime_control(), message, finish);
}

void bdev_submit_from_control(struct bdev *bdev, struct bdev_control_io *control_io,
			      void (*done)(struct bdev_control_io *control_io))
{
	bdev_get(bdev);
	control_io->bdev = bdev;
	control_io->done = done;
	control_io->io.done = io_done;
	reactor_send(runtime_reactor(0), &control_io->message, submit_on_reactor);
}
