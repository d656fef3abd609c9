/*
 * A file system may hang, so a worker measures each file, and nobody waits long for it. The files are
 * measured one after the other. One that is slow is left behind, and is not measured again until it has
 * answered.
 */
#include "control/space.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "bdev/module.h"
#include "control/prometheus.h"
#include "control/result.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/hash.h"
#include "util/text.h"

#define SLOW_AFTER (100 * MILLISECOND)
#define LONGEST_WAIT SECOND
#define MOUNT_POINT_SIZE 512

struct figures {
	bool are_known; /* Not for a block device, or after a failure. */
	int failure;	/* An errno. */
	uint64_t allocated;
	uint64_t total;
	uint64_t available;
	char mount_point[MOUNT_POINT_SIZE]; /* Escaped. */
};

struct probe {
	struct list link;
	struct list queue_link;
	struct hash_node by_filename;
	struct work work;
	bool is_running;
	bool is_wanted;
	struct figures last;
	struct figures measured; /* The worker's. */
	char filename[];
};

static struct list probes = LIST_INITIALIZER(probes);
static struct hash_table by_filename;
static struct list queue = LIST_INITIALIZER(queue);
static struct probe *current;
static struct timer slow_timer;
static struct list waiting_calls = LIST_INITIALIZER(waiting_calls);

/* The highest directory above the file that is on the same device. Returns 0, or -1 with errno. */
static int find_mount_point(const char *filename, char mount_point[MOUNT_POINT_SIZE])
{
	char path[PATH_MAX];
	struct stat inner;
	struct stat outer;

	if (!realpath(filename, path))
		return -1;
	*strrchr(path, '/') = '\0';
	if (stat(*path ? path : "/", &inner) < 0)
		return -1;
	for (char *slash; (slash = strrchr(path, '/'));) {
		*slash = '\0';
		if (stat(*path ? path : "/", &outer) < 0)
			return -1;
		if (outer.st_dev != inner.st_dev) {
			*slash = '/';
			break;
		}
	}
	text_escape(mount_point, MOUNT_POINT_SIZE, *path ? path : "/");
	return 0;
}

static void measure(struct work *work)
{
	struct probe *probe = container_of(work, struct probe, work);
	struct figures *figures = &probe->measured;
	struct statvfs file_system = { 0 };
	struct stat file;

	*figures = (struct figures){ 0 };
	if (stat(probe->filename, &file) < 0 ||
	    (S_ISREG(file.st_mode) && (statvfs(probe->filename, &file_system) < 0 ||
				       find_mount_point(probe->filename, figures->mount_point) < 0))) {
		figures->failure = errno;
		return;
	}
	/* A file system that reports no size, as some of FUSE do, is not full. */
	figures->are_known = file_system.f_blocks > 0;
	figures->allocated = (uint64_t)file.st_blocks * S_BLKSIZE;
	figures->total = (uint64_t)file_system.f_blocks * file_system.f_frsize;
	figures->available = (uint64_t)file_system.f_bavail * file_system.f_frsize;
}

static struct probe *add_probe(const char *filename)
{
	struct probe *probe = calloc(1, sizeof(*probe) + strlen(filename) + 1);

	if (!probe)
		return NULL;
	memcpy(probe->filename, filename, strlen(filename) + 1);
	list_append(&probes, &probe->link);
	hash_add_string(&by_filename, &probe->by_filename, probe->filename);
	return probe;
}

/* NULL for a bdev without a file. With `result` a missing probe is added, or that is set to -ENOMEM. */
static struct probe *probe_of(const struct bdev *bdev, int *result)
{
	json_t *description = bdev->module->describe ? bdev->module->describe(bdev) : NULL;
	const char *filename =
		param_string(json_object_iter_value(json_object_iter(description)), "filename");
	struct probe *probe =
		filename ? hash_entry(hash_find_string(&by_filename, filename), struct probe, by_filename)
			 : NULL;

	if (filename && !probe && result && !(probe = add_probe(filename)))
		*result = -ENOMEM;
	json_decref(description);
	return probe;
}

static bool is_busy(const struct probe *probe)
{
	return probe->is_running || list_is_linked(&probe->queue_link);
}

static json_t *describe_all(void)
{
	json_t *rows = json_array();

	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		const struct probe *probe = probe_of(bdev, NULL);

		if (!probe)
			continue;

		json_t *row = json_pack("{s:s, s:s, s:b}", "bdev", bdev->name, "filename", probe->filename,
					"is_stale", is_busy(probe));

		put_number(row, "size_bytes", bdev->block_count * bdev->block_size);
		if (probe->last.failure)
			put_string(row, "error", strerror(probe->last.failure));
		if (probe->last.are_known) {
			put_number(row, "allocated_bytes", probe->last.allocated);
			put_string(row, "file_system", probe->last.mount_point);
			put_number(row, "file_system_bytes", probe->last.total);
			put_number(row, "file_system_free_bytes", probe->last.available);
		}
		json_array_append_new(rows, row);
	}
	return rows;
}

static void answer(struct call *call)
{
	list_remove(&call->wait_link);
	call_return(call, describe_all());
	call_done(call, NULL);
}

static void answer_late(struct timer *timer)
{
	answer(container_of(timer, struct call, timer));
}

static void measured(struct work *work);

static void start_next(struct timer *timer)
{
	timer_stop(&slow_timer);
	current = list_pop(&queue, struct probe, queue_link);
	if (current) {
		current->is_running = true;
		reactor_start_timer(runtime_control(), &slow_timer, SLOW_AFTER, start_next);
		work_submit_isolated(runtime_control(), &current->work, measure, measured);
	}
}

static bool is_any_busy(void)
{
	list_for_each(struct probe, probe, &probes, link) {
		if (probe->is_wanted && is_busy(probe))
			return true;
	}
	return false;
}

static void measured(struct work *work)
{
	struct probe *probe = container_of(work, struct probe, work);

	probe->is_running = false;
	probe->last = probe->measured;
	if (probe == current)
		start_next(NULL);
	if (current || is_any_busy())
		return;
	list_for_each_safe(struct call, call, &waiting_calls, wait_link)
		answer(call);
}

static int refresh(void)
{
	int result = 0;

	list_for_each(struct probe, probe, &probes, link)
		probe->is_wanted = false;
	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		struct probe *probe = probe_of(bdev, &result);

		if (probe && !is_busy(probe))
			list_append(&queue, &probe->queue_link);
		if (probe)
			probe->is_wanted = true;
	}
	list_for_each_safe(struct probe, probe, &probes, link) {
		if (probe->is_wanted || is_busy(probe))
			continue;
		list_remove(&probe->link);
		hash_remove(&by_filename, &probe->by_filename);
		free(probe);
	}
	if (!current)
		start_next(NULL);
	return result;
}

int space_get(struct call *call)
{
	if (refresh() < 0)
		return error_set_errno(&call->error, -ENOMEM, "cannot measure the files");
	if (!is_any_busy())
		return call_return(call, describe_all());
	list_append(&waiting_calls, &call->wait_link);
	call->cancel = answer;
	reactor_start_timer(runtime_control(), &call->timer, LONGEST_WAIT, answer_late);
	return CALL_ASYNC;
}

/* One sample for each value of the label. */
static void print_metric(FILE *stream, const json_t *rows, const char *name, const char *member,
			 const char *label, const char *help)
{
	json_t *seen = json_object();
	json_t *row;
	size_t i;

	prometheus_begin(stream, name, "gauge", help);
	json_array_foreach(rows, i, row) {
		const char *value = param_string(row, label);

		if (!value || !json_object_get(row, member) || json_object_get(seen, value))
			continue;
		json_object_set_new(seen, value, json_true());
		prometheus_sample(stream, name, (double)param_number(row, member, 0), label, value, NULL);
	}
	json_decref(seen);
}

void space_print_metrics(FILE *stream)
{
	json_t *rows = describe_all();

	print_metric(stream, rows, "heddle_bdev_allocated_bytes", "allocated_bytes", "bdev",
		     "What the bdev's file takes in its file system.");
	print_metric(stream, rows, "heddle_file_system_size_bytes", "file_system_bytes", "file_system",
		     "The size of a file system that holds the file of a bdev.");
	print_metric(stream, rows, "heddle_file_system_free_bytes", "file_system_free_bytes", "file_system",
		     "What an ordinary user may still allocate there.");
	json_decref(rows);
	refresh();
}
