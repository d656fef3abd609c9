/*
 * A two-way mirror. Block 0 of each leg is its superblock, from which `examine` assembles it: no call is
 * saved. It has no rebuild, and serves only to test the interface.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <heddle/module.h>

#define LEGS 2
#define BLOCK_SIZE 512
#define NAME_SIZE 64
#define MAGIC "mirror1"

struct superblock {
	_Alignas(4096) char magic[8];
	char name[NAME_SIZE];
	uint8_t leg;
	uint8_t present_legs; /* A bit for each. */
	uint8_t closes;	      /* How often `close` has run. */
};

struct mirror {
	struct superblock superblocks[LEGS];
	struct iovec iovs[LEGS];
	struct superblock state;
	char leg_names[LEGS][NAME_SIZE];
	struct heddle_bdev *bdev;
	struct heddle_call *call; /* The creation, until the superblocks are written. */
	unsigned int writes;
	bool is_dirty;
	bool is_closing;
	struct mirror *next; /* Among those that lack a leg. */
};

struct mirror_channel {
	struct heddle_bdev_channel *channel;
};

struct mirror_io {
	struct heddle_bdev_io *io;
	unsigned int children;
	int result;
};

struct examination {
	struct superblock superblock;
	struct iovec iov;
	struct heddle_bdev *bdev;
};

static struct mirror *incomplete;

static void *allocate(size_t size)
{
	void *memory = aligned_alloc(_Alignof(struct superblock), size);

	if (!memory)
		abort();
	return memset(memory, 0, size);
}

/* I/O */

static int open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	((struct mirror_channel *)*state)->channel = channel;
	return 0;
}

static void child_done(void *user, int result)
{
	struct mirror_io *own = user;

	if (own->result != 0)
		own->result = result;
	if (--own->children > 0)
		return;
	heddle_bdev_io_complete(own->io, own->result);
	free(own);
}

/* A read goes to the first leg that takes it, and the rest to both. One success is enough. */
static void submit(void *state, struct heddle_bdev_io *io)
{
	struct heddle_bdev_channel *channel = ((struct mirror_channel *)state)->channel;
	struct heddle_bdev_request request = { .size = sizeof(request) };
	struct mirror_io *own = malloc(sizeof(*own));

	if (!own || heddle_bdev_io_get(io, &request) < 0)
		abort();
	*own = (struct mirror_io){ io, 1, -EIO };
	request.block++;
	for (unsigned int leg = 0; leg < LEGS && (request.op != HEDDLE_BDEV_READ || own->children == 1);
	     leg++)
		own->children += heddle_bdev_channel_submit(channel, leg, &request, child_done, own) == 0;
	child_done(own, -EIO);
}

/* The superblocks */

static void write_superblocks(struct mirror *mirror);

static void superblock_written(void *user, int result)
{
	struct mirror *mirror = user;

	if (result != 0)
		abort();
	if (--mirror->writes > 0)
		return;
	if (mirror->call)
		heddle_call_reply_string(mirror->call, mirror->state.name);
	mirror->call = NULL;
	if (mirror->is_dirty)
		write_superblocks(mirror);
	else if (mirror->is_closing)
		heddle_bdev_closed(mirror->bdev);
}

static void write_superblocks(struct mirror *mirror)
{
	mirror->is_dirty = mirror->writes > 0;
	for (uint8_t leg = 0; leg < LEGS && !mirror->is_dirty; leg++) {
		const struct heddle_bdev_request request = { sizeof(request),		HEDDLE_BDEV_WRITE,
							     HEDDLE_BDEV_IO_FUA,	1,
							     .iov = &mirror->iovs[leg], .iov_count = 1 };

		mirror->superblocks[leg] = mirror->state;
		mirror->superblocks[leg].leg = leg;
		mirror->iovs[leg] = (struct iovec){ &mirror->superblocks[leg], BLOCK_SIZE };

		int result = heddle_bdev_submit(heddle_bdev_base(mirror->bdev, leg), &request,
						superblock_written, mirror);

		if (result != (mirror->state.present_legs >> leg & 1 ? 0 : -ENODEV))
			abort();
		mirror->writes += result == 0;
	}
}

static void base_removed(void *user, unsigned int base)
{
	struct mirror *mirror = user;

	mirror->state.present_legs &= ~(1U << base);
	write_superblocks(mirror);
}

static void close_mirror(void *user)
{
	struct mirror *mirror = user;
	const struct heddle_bdev_request flush = { sizeof(flush), .op = HEDDLE_BDEV_FLUSH };

	if (heddle_bdev_submit(mirror->bdev, &flush, superblock_written, mirror) != -ENODEV)
		abort();
	mirror->is_closing = true;
	mirror->state.closes++;
	write_superblocks(mirror);
}

/* Creating and assembling */

static int register_mirror(struct mirror *mirror, struct heddle_error *error)
{
	static const struct heddle_bdev_ops ops = {
		.size = sizeof(ops),
		.state_size = sizeof(struct mirror_channel),
		.open_channel = open_channel,
		.submit = submit,
		.base_removed = base_removed,
		.close = close_mirror,
		.destroy = free,
	};
	const char *bases[] = { mirror->leg_names[0], mirror->leg_names[1], NULL };
	struct heddle_bdev_info info = { .size = sizeof(info) };
	const struct heddle_bdev_options options = {
		.size = sizeof(options),
		.name = mirror->state.name,
		.identity = mirror->state.name,
		.info = &info,
		.ops = &ops,
		.user = mirror,
		.bases = bases,
	};

	/* The legs are alike. If this one is missing, the registration says so. */
	heddle_bdev_get_info(bases[0], &info);
	info.ops &= ~(HEDDLE_BDEV_OP(HEDDLE_BDEV_COPY) | HEDDLE_BDEV_OP(HEDDLE_BDEV_COMPARE_AND_WRITE));
	info.block_count--;

	int result = heddle_bdev_register(&heddle_module, &options, &mirror->bdev, error);

	if (result < 0)
		free(mirror);
	return result;
}

static void run_create(struct heddle_call *call)
{
	struct mirror *mirror = allocate(sizeof(*mirror));
	struct heddle_error error;

	mirror->call = call;
	mirror->state = (struct superblock){ MAGIC, .present_legs = (1U << LEGS) - 1 };
	snprintf(mirror->state.name, NAME_SIZE, "%s", heddle_call_string(call, "name"));
	snprintf(mirror->leg_names[0], NAME_SIZE, "%s", heddle_call_string(call, "first"));
	snprintf(mirror->leg_names[1], NAME_SIZE, "%s", heddle_call_string(call, "second"));
	if (register_mirror(mirror, &error) < 0)
		heddle_call_fail(call, error.code, "%s", error.message);
	else
		write_superblocks(mirror);
}

static void add_leg(const struct superblock *superblock, const struct heddle_bdev *bdev)
{
	struct mirror **link = &incomplete;
	struct heddle_error error;

	while (*link && strcmp((*link)->state.name, superblock->name) != 0)
		link = &(*link)->next;
	if (!*link)
		*link = allocate(sizeof(**link));

	struct mirror *mirror = *link;

	mirror->state = *superblock;
	heddle_bdev_uuid(bdev, mirror->leg_names[superblock->leg]);
	if (!mirror->leg_names[0][0] || !mirror->leg_names[1][0])
		return;
	*link = mirror->next;
	if (register_mirror(mirror, &error) < 0)
		heddle_log(HEDDLE_LOG_WARNING, "cannot assemble a mirror: %s", error.message);
}

static void superblock_read(void *user, int result)
{
	struct examination *examination = user;
	const struct superblock *superblock = &examination->superblock;

	if (result == 0 && memcmp(superblock->magic, MAGIC, sizeof(MAGIC)) == 0 && superblock->leg < LEGS &&
	    superblock->present_legs == (1U << LEGS) - 1)
		add_leg(superblock, examination->bdev);
	heddle_bdev_examine_done(examination->bdev);
	free(examination);
}

static void examine(struct heddle_bdev *bdev)
{
	struct heddle_bdev_info info = { .size = sizeof(info) };

	if (heddle_bdev_get_info(heddle_bdev_name(bdev), &info) < 0 || info.block_size != BLOCK_SIZE) {
		heddle_bdev_examine_done(bdev);
		return;
	}

	struct examination *examination = allocate(sizeof(*examination));
	const struct heddle_bdev_request request = { sizeof(request),	       HEDDLE_BDEV_READ, 0, 1,
						     .iov = &examination->iov, .iov_count = 1 };

	examination->bdev = bdev;
	examination->iov = (struct iovec){ &examination->superblock, BLOCK_SIZE };
	if (heddle_bdev_submit(bdev, &request, superblock_read, examination) < 0)
		superblock_read(examination, -EIO);
}

static void stop(void)
{
	for (struct mirror *mirror; (mirror = incomplete);) {
		incomplete = mirror->next;
		free(mirror);
	}
}

static const struct heddle_param create_params[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The new bdev's name." },
	{ "first", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The first leg." },
	{ "second", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "The second leg." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{ "bdev_mirror_create", "Make it.", NULL, create_params, HEDDLE_EFFECT_NONE, .run = run_create },
	{ 0 },
};

HEDDLE_MODULE(.name = "mirror", .methods = methods, .stop = stop, .examine = examine);
