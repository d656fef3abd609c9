/* Starting the new program with the old one's command line, and telling it the configuration. */
#include "control/upgrade/child.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "control/object.h"
#include "control/upgrade/channel.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "schema/json_memory.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/log.h"
#include "util/text.h"
#include "util/trace.h"

#define CONFIGURE_TIMEOUT (5 * SECOND)
#define EXIT_GRACE (200 * MILLISECOND)
#define KILL_TIMEOUT (2 * SECOND)
#define MAX_CHECKS 8 /* Each one that hangs keeps a thread. */

struct early_items {
	struct work work;
	struct handover items;
};

struct program_check {
	struct work work;
	char program[PATH_MAX];
	struct error error;
	done_fn *done;
	void *context;
};

static cpu_set_t first_affinity;
static unsigned int running_checks;

void child_remember_affinity(void)
{
	sched_getaffinity(0, sizeof(first_affinity), &first_affinity);
}

static int check_program(const char *program, struct error *error)
{
	struct stat status;

	if (stat(program, &status) < 0 || access(program, X_OK) < 0)
		return error_set_errno(error, -errno, "cannot run %s", program);
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "%s is not a program", program);
	if ((status.st_uid != 0 && status.st_uid != geteuid()) || (status.st_mode & S_IWOTH))
		return error_set(
			error, -EPERM,
			"%s would get the target's keys and disks, so it must belong to root or to the "
			"target's user, and others must not be able to write it",
			program);
	return 0;
}

static void check_on_worker(struct work *work)
{
	struct program_check *check = container_of(work, struct program_check, work);

	check_program(check->program, &check->error);
}

static void checked(struct work *work)
{
	struct program_check *check = container_of(work, struct program_check, work);

	running_checks--;
	check->done(check->context, check->error.code ? &check->error : NULL);
	free(check);
}

void child_check_program(const char *program, done_fn *done, void *context)
{
	struct program_check *check = running_checks < MAX_CHECKS ? malloc(sizeof(*check)) : NULL;
	struct error error;

	if (!check) {
		if (running_checks < MAX_CHECKS)
			error_format_errno(&error, -ENOMEM, "cannot look at %s", program);
		else
			error_format(&error, -EBUSY,
				     "the storage of %d earlier programs still hangs, so this program cannot "
				     "be checked",
				     MAX_CHECKS);
		done(context, &error);
		return;
	}
	*check = (struct program_check){ .done = done, .context = context };
	text_copy(check->program, sizeof(check->program), program);
	running_checks++;
	work_submit_isolated(runtime_control(), &check->work, check_on_worker, checked);
}

/* Returns a positive errno, as posix_spawn() does. */
static int spawn(pid_t *pid, const char *program, char *const *arguments, int fd)
{
	static char variable[] = CHANNEL_VARIABLE "=1";
	posix_spawn_file_actions_t actions;
	size_t count = 0;
	cpu_set_t affinity;

	while (environ[count])
		count++;

	char **environment = (char **)calloc(count + 2, sizeof(char *));

	if (!environment)
		return ENOMEM;
	memcpy((void *)environment, (void *)environ, count * sizeof(char *));
	environment[count] = variable;
	posix_spawn_file_actions_init(&actions);

	int result = posix_spawn_file_actions_adddup2(&actions, fd, CHANNEL_FD);

	if (result == 0)
		result = posix_spawn_file_actions_addclosefrom_np(&actions, CHANNEL_FD + 1);
	if (result == 0 && sched_getaffinity(0, sizeof(affinity), &affinity) < 0)
		result = errno;
	if (result == 0) {
		sched_setaffinity(0, sizeof(first_affinity), &first_affinity);
		result = posix_spawn(pid, program, &actions, NULL, arguments, environment);
		sched_setaffinity(0, sizeof(affinity), &affinity);
	}
	posix_spawn_file_actions_destroy(&actions);
	free((void *)environment);
	return result;
}

int child_start(struct child *child, const char *program, char *const *arguments, struct error *error)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_set_errno(error, -errno, "cannot start it");

	int result = spawn(&child->pid, program, arguments, ends[1]);

	close(ends[1]);
	child->fd = ends[0];
	if (result == 0)
		return 0;
	close(ends[0]);
	child->pid = 0;
	return error_set_errno(error, -result, "cannot start it");
}

static void add_json(struct handover *items, const char *name, json_t *value)
{
	char *text = value ? json_memory_print(value) : NULL;

	if (text)
		handover_add(items, text, strlen(text), "%s", name);
	else
		items->failure = -ENOMEM;
	free(text);
	json_decref(value);
}

/* Of those that were not in effect, the keys alone. */
static json_t *list_objects(bool only_inactive)
{
	json_t *objects = json_object();
	int result = 0;

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->entry && (!only_inactive || object->state != OBJECT_ACTIVE))
				result |= json_object_set(objects, object->key,
							  only_inactive ? json_true() : object->entry);
		}
	}
	if (result == 0)
		return objects;
	json_decref(objects);
	return NULL;
}

static int count_one(const char *path, void *count)
{
	++*(uint32_t *)count;
	return 0;
}

int child_configure(const struct child *child, const char *program, bool is_fallback, json_t *closing,
		    struct error *error)
{
	struct upgrade_settings settings = { log_get_level(), trace_enabled_groups, 0, is_fallback };
	struct handover items;

	file_for_each("/proc/self/fd", "", count_one, &settings.descriptors);
	handover_init(&items);
	handover_add(&items, &settings, sizeof(settings), "settings");
	handover_add(&items, program, strlen(program), "program");
	add_json(&items, "entries", list_objects(false));
	add_json(&items, "pending", list_objects(true));
	add_json(&items, "closing", closing ? json_incref(closing) : json_object());

	int result = items.failure
			     ? error_set_errno(error, items.failure, "cannot describe the configuration")
			     : channel_send(child->fd, CHANNEL_CONFIGURATION, &items,
					    clock_now() + CONFIGURE_TIMEOUT, error);

	handover_clear(&items);
	return result;
}

/* Even the close of a duplicate may wait for a file server. */
static void free_on_worker(struct work *work)
{
	struct early_items *early = container_of(work, struct early_items, work);

	handover_clear(&early->items);
	free(early);
}

int child_send_early(const struct child *child, struct error *error)
{
	struct early_items *early = malloc(sizeof(*early));

	if (!early)
		return error_set_errno(error, -ENOMEM, "cannot pass the files on");
	handover_init(&early->items);
	handover_move_early(&handover_outgoing, &early->items);

	int result =
		channel_send(child->fd, CHANNEL_EARLY, &early->items, clock_now() + CONFIGURE_TIMEOUT, error);

	work_submit(NULL, &early->work, free_on_worker, NULL);
	return result;
}

static bool reap(pid_t pid, uint64_t timeout, int *status)
{
	for (uint64_t end = clock_now() + timeout; waitpid(pid, status, WNOHANG) == 0;) {
		if (clock_now() >= end)
			return false;
		nanosleep(&(struct timespec){ .tv_nsec = 200 * MICROSECOND }, NULL);
	}
	return true;
}

void child_end(struct child *child, struct error *error)
{
	int status = 0;

	if (!child->pid)
		return;
	if (!error || error->code != -EPIPE || !reap(child->pid, EXIT_GRACE, &status)) {
		kill(child->pid, SIGKILL);
		reap(child->pid, KILL_TIMEOUT, &status);
	} else if (WIFSIGNALED(status)) {
		error_format(error, -ECHILD, "it was killed by signal %d (%s)", WTERMSIG(status),
			     strsignal(WTERMSIG(status)));
	} else {
		error_format(
			error, -ECHILD,
			"it ended with status %d; the target's log may say why. A release that cannot take "
			"over needs a restart",
			WEXITSTATUS(status));
	}
	close(child->fd);
	child->pid = 0;
}

void child_discard(struct child *child)
{
	int status;

	kill(child->pid, SIGKILL);
	reap(child->pid, EXIT_GRACE, &status);
	close(child->fd);
	child->pid = 0;
}
