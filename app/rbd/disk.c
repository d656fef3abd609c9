/* The methods on bdevs, and following an image's size. On the control thread, but for the jobs' own parts. */
#include "disk.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cluster.h"

#define MIB_SHIFT 20
#define MIN_BLOCK_SIZE 512
#define MAX_BLOCK_SIZE 65536

/* The last reference to an open image blocks. */
static void disk_release(void *object)
{
	struct disk *disk = object;

	if (--disk->references > 0)
		return;
	image_close(disk);
	connection_release(disk->connection);
	if (disk->update_fd >= 0)
		close(disk->update_fd);
	free(disk->pool_name);
	free(disk->image_name);
	free(disk);
}

void disk_release_job(struct job *job)
{
	disk_release(job->object);
}

static void refuse(struct heddle_call *call, const struct disk *disk, const struct fault *fault)
{
	heddle_call_fail(call, fault->code, "%s: %s", disk->label, fault->message);
}

/* The size */

static void take_size(struct disk *disk, uint64_t bytes)
{
	uint64_t block_count = bytes / disk->block_size;

	if (block_count != disk->block_count && heddle_bdev_resize(disk->bdev, block_count) == 0)
		disk->block_count = block_count;
}

static int measure(struct job *job, struct fault *fault)
{
	return image_measure(job->object, &job->bytes, fault);
}

static void start_measuring(struct disk *disk);

static void measured(struct job *job, const struct fault *fault)
{
	struct disk *disk = job->object;

	disk->is_measuring = false;
	if (!disk->bdev)
		return;
	if (disk->must_measure_again)
		start_measuring(disk);
	else if (fault)
		heddle_log(HEDDLE_LOG_WARNING, "%s: %s", disk->label, fault->message);
	else
		take_size(disk, job->bytes);
}

/* One at a time, and an answer that a later change has overtaken is dropped. */
static void start_measuring(struct disk *disk)
{
	static const struct job_type measurement = { measure, measured, disk_release_job };

	disk->must_measure_again = disk->is_measuring;
	if (disk->is_measuring)
		return;
	disk->is_measuring = true;
	disk->references++;
	job_start((struct job){ .type = &measurement, .object = disk }, NULL);
}

static void header_changed(void *user)
{
	struct disk *disk = user;
	eventfd_t count;

	if (eventfd_read(disk->update_fd, &count) == 0)
		start_measuring(disk);
}

static int grow(struct job *job, struct fault *fault)
{
	return image_grow(job->object, job->bytes, fault);
}

static void grown(struct job *job, const struct fault *fault)
{
	struct disk *disk = job->object;

	if (fault) {
		refuse(job->call, disk, fault);
		return;
	}
	if (disk->bdev) {
		/* Somebody else may have grown it further meanwhile. */
		if (job->bytes / disk->block_size > disk->block_count)
			take_size(disk, job->bytes);
		start_measuring(disk);
	}
	heddle_call_reply(job->call, "true");
}

void disk_resize(struct heddle_call *call)
{
	static const struct job_type growth = { grow, grown, disk_release_job };
	const char *name = heddle_call_string(call, "name");
	uint64_t mebibytes = heddle_call_number(call, "new_size", 0);
	struct disk *disk = heddle_bdev_find(call, name);

	if (!disk) {
		heddle_call_fail(call, -ENODEV, "there is no rbd bdev '%s'; bdev_get_bdevs lists them", name);
	} else if (disk->is_read_only) {
		heddle_call_fail(call, -EROFS, "bdev '%s' is read-only; use `rbd resize`", name);
	} else if (mebibytes > INT64_MAX >> MIB_SHIFT) {
		heddle_call_fail(call, -EINVAL, "bdev '%s': new_size is too large; it is in MiB", name);
	} else {
		disk->references++;
		job_start((struct job){ .type = &growth,
					.object = disk,
					.call = call,
					.bytes = mebibytes << MIB_SHIFT },
			  disk->identity);
	}
}

/* Creating and deleting */

static void stop(void *user)
{
	struct disk *disk = user;

	heddle_watch_destroy(disk->update_watch);
	monitor_stop(disk);
	disk->bdev = NULL;
	disk->connection->disk_count--;
}

/* Waiting for the close lets `rbd rm` follow the deletion. */
static void destroy(void *user)
{
	job_run_briefly(disk_release, user);
}

static char *describe(const struct disk *disk)
{
	json_t *details = json_pack("{s:s, s:s}", "pool_name", disk->pool_name, "rbd_name", disk->image_name);
	char *text =
		json_object_update(details, disk->connection->settings) == 0 ? json_dumps(details, 0) : NULL;

	json_decref(details);
	return text;
}

static void choose_name(char *name, size_t size)
{
	static unsigned int next;
	struct heddle_bdev_info other = { .size = sizeof(other) };

	do
		snprintf(name, size, "Ceph%u", next++);
	while (heddle_bdev_get_info(name, &other) == 0);
}

/* It answers the call. */
static int publish(struct disk *disk, struct heddle_call *call)
{
	static const struct heddle_bdev_ops ops = {
		.size = sizeof(ops),
		.open_channel = io_open_channel,
		.submit = io_submit,
		.reconfigure = io_resume,
		.expedite = io_expedite,
		.close_channel = io_close_channel,
		.stop = stop,
		.destroy = destroy,
	};
	bool is_shared = !heddle_call_number(call, "single_gateway", false);
	struct heddle_bdev_info info = {
		.size = sizeof(info),
		.flags = (is_shared ? HEDDLE_BDEV_SHARED : 0) |
			 (disk->is_read_only ? HEDDLE_BDEV_READ_ONLY : 0),
		.block_size = disk->block_size,
		.block_count = disk->block_count,
	};
	char name[16] = "";
	char *details = describe(disk);
	struct heddle_bdev_options options = {
		.size = sizeof(options),
		.name = name,
		.product_name = "Ceph Rbd Disk",
		.info = &info,
		.ops = &ops,
		.user = disk,
		.uuid = heddle_call_string(call, "uuid"),
		.identity = disk->identity,
		.driver_specific = details,
	};

	io_describe(&info);
	if (!heddle_call_string(call, "name"))
		choose_name(name, sizeof(name));
	if (is_shared && disk->has_exclusive_lock && !disk->is_read_only)
		heddle_log(HEDDLE_LOG_WARNING,
			   "%s has the feature exclusive-lock: gateways will take turns to write, and wait "
			   "for one that has died. Use `rbd feature disable`, or set single_gateway",
			   disk->label);

	int result = heddle_bdev_create(call, &options, &disk->bdev);

	free(details);
	return result;
}

static int open_image(struct job *job, struct fault *fault)
{
	return image_open(job->object, fault) < 0 ? fault->code : measure(job, fault);
}

static void opened(struct job *job, const struct fault *fault)
{
	struct disk *disk = job->object;

	if (fault) {
		stop(disk);
		refuse(job->call, disk, fault);
		return;
	}
	disk->block_count = job->bytes / disk->block_size;

	int result = heddle_watch_create(heddle_control_loop(), disk->update_fd, header_changed, disk,
					 &disk->update_watch);

	if (result == 0 && !disk->is_read_only && !heddle_call_number(job->call, "single_gateway", false))
		result = monitor_start(disk);
	if (result < 0)
		heddle_call_fail(job->call, result, "%s: cannot watch it: %s", disk->label,
				 strerror(-result));
	else
		result = publish(disk, job->call);
	if (result < 0)
		stop(disk);
	else
		disk->references++;
}

static int choose_connection(struct disk *disk, struct heddle_call *call, struct fault *fault)
{
	const char *cluster_name = heddle_call_string(call, "cluster_name");
	bool has_config = heddle_call_string(call, "config");

	if (!cluster_name) {
		disk->connection = connection_new(call, "config", fault);
		if (!disk->connection)
			return fault->code;
		disk->connection->reads_default_file = !has_config; /* As in SPDK. */
		return 0;
	}
	if (has_config || heddle_call_string(call, "user_id"))
		return fault_set(
			fault, -EINVAL,
			"with cluster_name, give user_id and config to bdev_rbd_register_cluster instead");
	disk->connection = cluster_find(cluster_name);
	if (!disk->connection)
		return fault_set(fault, -ENODEV, CLUSTER_UNKNOWN, cluster_name);
	disk->connection->references++;
	return 0;
}

static int prepare(struct disk *disk, struct heddle_call *call, struct fault *fault)
{
	const char *pool_name = heddle_call_string(call, "pool_name");
	const char *image_name = heddle_call_string(call, "rbd_name");
	uint64_t block_size = heddle_call_number(call, "block_size", 0);

	snprintf(disk->label, sizeof(disk->label), "rbd image %s/%s", pool_name, image_name);
	disk->references = 1;
	disk->monitor_fd = -1;
	disk->block_size = (uint32_t)block_size;
	disk->is_read_only = heddle_call_number(call, "read_only", false);
	disk->pool_name = strdup(pool_name);
	disk->image_name = strdup(image_name);
	disk->update_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (disk->update_fd < 0 || !disk->pool_name || !disk->image_name)
		return fault_set(fault, -ENOMEM, "out of memory or file descriptors");
	if (block_size < MIN_BLOCK_SIZE || block_size > MAX_BLOCK_SIZE || (block_size & (block_size - 1)))
		return fault_set(fault, -EINVAL,
				 "block_size is %" PRIu64 ", but must be a power of two from %d to %d",
				 block_size, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE);
	return choose_connection(disk, call, fault);
}

void disk_create(struct heddle_call *call)
{
	static const struct job_type opening = { open_image, opened, disk_release_job };
	struct disk *disk = calloc(1, sizeof(*disk));
	struct fault fault;

	if (!disk) {
		heddle_call_fail(call, -ENOMEM, "cannot make an rbd bdev: out of memory");
		return;
	}
	if (prepare(disk, call, &fault) < 0) {
		refuse(call, disk, &fault);
		disk_release(disk);
		return;
	}

	char *subject = describe(disk);

	disk->connection->disk_count++;
	job_start((struct job){ .type = &opening, .object = disk, .call = call }, subject);
	free(subject);
}
