/* The new process's side of an upgrade. */
#include "control/upgrade/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "control/module.h"
#include "control/object.h"
#include "control/registry.h"
#include "control/upgrade/channel.h"
#include "nvmf/handover/handover.h"
#include "reactor/acceptor.h"
#include "reactor/runtime.h"
#include "schema/json_memory.h"
#include "util/log.h"
#include "util/text.h"
#include "util/trace.h"

#define LOW_DESCRIPTORS 128
#define ANNOUNCEMENT_TIMEOUT_MS 1000

static struct {
	bool is_taking_over;
	struct upgrade_settings settings;
	char program[PATH_MAX];
	json_t *entries;
	json_t *pending;
	json_t *closing;
	int closing_fd; /* It ends when the old process has closed those. */
	unsigned int unanswered;
	void (*opened)(void);
	struct watch channel;
} successor = { .closing_fd = -1 };

/* The old process has the deadlines. It kills this one when they pass, and its own end closes the channel. */
static int exchange(enum channel_message sent, enum channel_message expected, struct handover *items,
		    struct error *error)
{
	if (channel_send(CHANNEL_FD, sent, NULL, NEVER, error) < 0 ||
	    channel_receive(CHANNEL_FD, expected, items, NEVER, error) < 0)
		return error_prefix(error, "the old process has not completed the handover");
	return 0;
}

void successor_refuse(const struct error *error)
{
	channel_refuse(CHANNEL_FD, error->message);
	_exit(EXIT_FAILURE);
}

static json_t *read_object(struct handover *items, const char *name)
{
	const struct handover_item *item = handover_find(items, "%s", name);
	json_t *value = NULL;

	if (item)
		json_memory_parse((const char *)item->data, item->size, 0, &value, NULL);
	return value;
}

static int read_configuration(struct handover *items, struct error *error)
{
	const struct upgrade_settings *settings =
		handover_record(handover_find(items, "settings"), sizeof(*settings));
	const struct handover_item *program = handover_find(items, "program");

	successor.entries = read_object(items, "entries");
	successor.pending = read_object(items, "pending");
	successor.closing = read_object(items, "closing");
	if (!settings || settings->log_level > LOG_LEVEL_DEBUG || !program || program->size >= PATH_MAX ||
	    !json_is_object(successor.entries) || !json_is_object(successor.pending) ||
	    !json_is_object(successor.closing))
		return error_set(error, -EBADMSG, "it cannot read the configuration");
	successor.settings = *settings;
	memcpy(successor.program, program->data, program->size);
	return 0;
}

void successor_begin(void)
{
	struct handover items;
	struct error error;

	if (!getenv(CHANNEL_VARIABLE))
		return;
	unsetenv(CHANNEL_VARIABLE);
	successor.is_taking_over = true;
	fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC);
	json_memory_watch();
	handover_init(&items);
	if (exchange(CHANNEL_HELLO, CHANNEL_CONFIGURATION, &items, &error) < 0 ||
	    read_configuration(&items, &error) < 0)
		successor_refuse(&error);
	handover_clear(&items);
	/* The old program is started as /proc/self/exe. */
	if (successor.settings.is_fallback)
		prctl(PR_SET_NAME, basename(successor.program));

	/* Once there are threads, each growth of the descriptor table waits for an RCU grace period. */
	int highest = fcntl(CHANNEL_FD, F_DUPFD_CLOEXEC,
			    (int)MIN(successor.settings.descriptors, INT_MAX / 4) * 2 + LOW_DESCRIPTORS);

	if (highest >= 0)
		close(highest);
	acceptors_pause(true);
}

bool successor_is_taking_over(void)
{
	return successor.is_taking_over;
}

/* As it was given to execve(), so that a symbolic link is followed anew. */
const char *successor_program(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return successor.program[0] ? successor.program : (const char *)getauxval(AT_EXECFN);
}

static int check_entry(const json_t *entry, struct error *error)
{
	const char *method = param_string(entry, "method");
	const struct registration *found = registry_find(method ? method : "", error);
	json_t *checked;

	if (!found ||
	    schema_validate_saved(found->method, json_object_get(entry, "params"), &checked, error) < 0)
		return error->code;
	json_decref(checked);
	return 0;
}

int successor_check_configuration(struct error *error)
{
	char name[OBJECT_NAME_SIZE];
	const char *key;
	json_t *entry;

	log_set_level((enum log_level)successor.settings.log_level);
	if (successor.settings.is_fallback)
		return 0;
	json_object_foreach(successor.entries, key, entry) {
		if (strlen(key) >= KEY_SIZE)
			return error_set(error, -EBADMSG, "it cannot read the configuration");
		if (!json_object_get(successor.pending, key) && check_entry(entry, error) < 0)
			return error_prefix(error, "%s", key_describe(key, name));
	}
	return 0;
}

/* What the disks' workers share must get low numbers, since each copies the table up to the highest. */
static int receive_items(enum channel_message sent, enum channel_message expected, struct error *error)
{
	int low[LOW_DESCRIPTORS];

	for (int i = 0; i < LOW_DESCRIPTORS; i++)
		low[i] = fcntl(CHANNEL_FD, F_DUPFD_CLOEXEC, 0);

	int result = exchange(sent, expected, &handover_incoming, error);

	for (int i = 0; i < LOW_DESCRIPTORS && low[i] >= 0; i++)
		close(low[i]);
	runtime_control()->now = clock_now();
	return result;
}

static void take_answer(void *unused, const struct error *error)
{
	if (error)
		successor_refuse(error);
	if (--successor.unanswered == 0)
		successor.opened();
}

/* Otherwise a file that hangs would keep all the others locked against the next start. */
static void end_with_old_process(struct watch *watch, uint32_t events)
{
	_exit(EXIT_FAILURE);
}

void successor_open_early(void (*done)(void))
{
	struct error error;

	if (trace_set_groups(successor.settings.trace_groups, &error) < 0)
		log_warning("tracing is off: %s", error.message);
	if (receive_items(CHANNEL_READY, CHANNEL_EARLY, &error) < 0)
		successor_refuse(&error);
	successor.channel = (struct watch){ .ready = end_with_old_process, .fd = CHANNEL_FD };
	if (reactor_watch(runtime_control(), &successor.channel, EPOLLRDHUP) < 0)
		successor_refuse(&(struct error){ -ENOMEM, "it cannot watch the old process" });
	successor.opened = done;
	successor.unanswered = 1;
	module_for_each(module) {
		if (!module->open_early)
			continue;
		successor.unanswered++;
		module->open_early(take_answer, NULL);
	}
	take_answer(NULL, NULL);
}

int successor_receive_state(struct error *error)
{
	int result = receive_items(CHANNEL_OPENED, CHANNEL_STATE, error);

	successor.closing_fd = handover_take_descriptor(handover_find(&handover_incoming, "closing"));
	return result;
}

const json_t *successor_entries(void)
{
	return successor.entries;
}

bool successor_postpones(const char *key)
{
	return json_object_get(successor.pending, key) != NULL;
}

bool successor_awaits_closing(const char *key)
{
	if (successor.closing_fd < 0 ||
	    (key && !json_object_getn(successor.closing, key, key_root_length(key))))
		return false;
	if (!channel_has_input(successor.closing_fd))
		return true;
	close(successor.closing_fd);
	successor.closing_fd = -1;
	return false;
}

/* What is still being tried, such as an SSD in its reset, is left to appear later. */
static int check_restored(struct error *error)
{
	char name[OBJECT_NAME_SIZE];

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (object->state == OBJECT_PENDING && object->cause && !object->is_restoring &&
			    !successor_postpones(object->key))
				return error_set(error, -ENODEV, "it cannot restore %s: %s",
						 key_describe(object->key, name), object->cause);
		}
	}
	return 0;
}

int successor_adopt(struct error *error)
{
	bool is_strict = !successor.settings.is_fallback;

	reactor_unwatch(runtime_control(), &successor.channel);
	if ((is_strict && check_restored(error) < 0) || target_restore_connections(is_strict, error) < 0)
		return error->code;

	int result = exchange(CHANNEL_LOADED, CHANNEL_GO, NULL, error);

	/* The old process ends its stream once it has told systemd or the parent of this one. */
	if (result == 0)
		poll(&(struct pollfd){ .fd = CHANNEL_FD, .events = POLLIN }, 1, ANNOUNCEMENT_TIMEOUT_MS);
	runtime_control()->now = clock_now();
	return result;
}

void successor_finish(void)
{
	struct error unused;

	successor.is_taking_over = false;
	target_resume();
	acceptors_pause(false);
	channel_send(CHANNEL_FD, CHANNEL_SERVING, NULL, clock_now() + SECOND, &unused);
	close(CHANNEL_FD);
	handover_clear(&handover_incoming);
	json_decref(successor.entries);
	json_decref(successor.pending);
	successor.entries = successor.pending = NULL;
}
