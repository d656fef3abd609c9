/*
 * All that can be done under load comes first, and any failure there leaves this process as it was. Then the
 * hosts are paused, their state is saved, and the daemon goes through its usual stop, so that every module
 * closes in its own way. If the new program fails after that, or a backend does not close, a fresh process of
 * this program takes the same state.
 */
#include "control/upgrade/upgrade.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bdev/handover.h"
#include "control/call.h"
#include "control/http_port.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/phase.h"
#include "control/restore.h"
#include "control/result.h"
#include "control/state.h"
#include "control/upgrade/channel.h"
#include "control/upgrade/child.h"
#include "control/upgrade/closing.h"
#include "control/upgrade/successor.h"
#include "nvmf/handover/handover.h"
#include "nvmf/queue.h"
#include "reactor/acceptor.h"
#include "util/log.h"
#include "util/text.h"

#define OWN_PROGRAM "/proc/self/exe"
#define START_TIMEOUT (30 * SECOND)
#define LOAD_TIMEOUT (20 * SECOND)
#define STORAGE_TIMEOUT (10 * SECOND) /* For the program's file and the state directory. */
#define HANDSHAKE_WAIT SECOND
#define POLL_PERIOD MILLISECOND
#define DRAIN_POLL_PERIOD (200 * MICROSECOND)

/* Each returns 0 when it is done, STEP_WAITS to be called again or to go on by a callback, or fails. */
typedef int step_fn(struct error *error);
#define STEP_WAITS 1

static struct {
	const struct control_options *options;
	struct rpc_server *const *server;
	void (*stop)(void);
	void (*close_sockets)(void);

	struct call *call; /* NULL unless an upgrade is under way. */
	char program[PATH_MAX];
	uint64_t timeout;
	size_t step;
	uint64_t step_started;
	bool has_begun_step;
	struct timer poll;
	struct child child;

	uintptr_t round; /* Tells an answer that comes too late from the present one. */
	unsigned int unanswered;
	struct error answer;

	bool is_holding;
	bool is_paused;
	bool is_stopping;
	uint64_t paused_at;
	struct handover_counts counts;
} upgrade;

void upgrade_init(const struct control_options *options, struct rpc_server *const *server, void (*stop)(void),
		  void (*close_sockets)(void))
{
	upgrade.options = options;
	upgrade.server = server;
	upgrade.stop = stop;
	upgrade.close_sockets = close_sockets;
	child_remember_affinity();
}

void upgrade_note_end(void)
{
	module_for_each(module) {
		if (module->upgrade_ended)
			module->upgrade_ended();
	}
}

static uint64_t step_time(void)
{
	return clock_now() - upgrade.step_started;
}

static unsigned int timeout_ms(void)
{
	return (unsigned int)(upgrade.timeout / MILLISECOND);
}

/* Steps under load */

static void take_answer(void *round, const struct error *error)
{
	if ((uintptr_t)round != upgrade.round)
		return;
	upgrade.unanswered--;
	if (error && !upgrade.answer.code)
		upgrade.answer = *error;
}

/* Returns the context for take_answer(). */
static void *begin_round(unsigned int questions)
{
	upgrade.unanswered = questions;
	upgrade.answer.code = 0;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)++upgrade.round;
}

static int await_storage(const char *path, struct error *error)
{
	if (upgrade.answer.code) {
		*error = upgrade.answer;
		return error->code;
	}
	if (upgrade.unanswered > 0 && step_time() > MAX(upgrade.timeout, STORAGE_TIMEOUT))
		return error_set(error, -ETIMEDOUT, "the storage of %s does not answer", path);
	return upgrade.unanswered > 0 ? STEP_WAITS : 0;
}

static int check_program(struct error *error)
{
	if (!upgrade.has_begun_step)
		child_check_program(upgrade.program, take_answer, begin_round(1));
	return await_storage(upgrade.program, error);
}

/* The new process opens the journal only when this one has deleted its bdevs, and cannot go back. */
static int rewrite_journal(struct error *error)
{
	if (!upgrade.has_begun_step)
		state_rewrite(take_answer, begin_round(1));
	return await_storage(state_directory(), error);
}

static int prepare_modules(bool is_last, struct error *error)
{
	if (!upgrade.has_begun_step) {
		void *round = begin_round(0);

		module_for_each(module) {
			if (!module->prepare_upgrade)
				continue;
			upgrade.unanswered++;
			module->prepare_upgrade(is_last, take_answer, round);
		}
	}
	if (upgrade.answer.code) {
		*error = upgrade.answer;
		return error->code;
	}
	if (upgrade.unanswered > 0 && is_last && step_time() > upgrade.timeout)
		return error_set(error, -ETIMEDOUT,
				 "the storage of a disk has not answered in %u ms; see status", timeout_ms());
	return upgrade.unanswered > 0 ? STEP_WAITS : 0;
}

static int prepare_slowly(struct error *error)
{
	return prepare_modules(false, error);
}

static int prepare_finally(struct error *error)
{
	return prepare_modules(true, error);
}

static void hold(bool is_holding)
{
	if (upgrade.is_holding == is_holding)
		return;
	upgrade.is_holding = is_holding;
	phase_set_upgrading(is_holding);
	rpc_server_pause(*upgrade.server, is_holding);
	restore_suspend(is_holding);
	scheduler_suspend(is_holding);
}

/* They cannot be handed over, and most would not repeat a call that was refused. */
static int await_http_clients(struct error *error)
{
	return http_port_pause(true) && step_time() < HANDSHAKE_WAIT ? STEP_WAITS : 0;
}

static int await_calls(struct error *error)
{
	const struct call *other = calls_find_other(upgrade.call);

	hold(true);
	if (!other && queues_moving() == 0)
		return 0;
	if (step_time() <= upgrade.timeout)
		return STEP_WAITS;
	return error_set(error, -EBUSY, "%s has not ended in %u ms",
			 other ? other->method->name : "a queue's move", timeout_ms());
}

/* A backend that hangs must show before any host is paused for it. */
static int probe_backends(struct error *error)
{
	if (!upgrade.has_begun_step && bdevs_start_probe() < 0)
		return error_set_errno(error, -ENOMEM, "cannot look at the bdevs");

	const struct bdev *slow = bdevs_find_unanswered();

	if (!slow)
		return 0;
	if (step_time() <= upgrade.timeout)
		return STEP_WAITS;
	return error_set(error, -ETIMEDOUT, "bdev '%s' has not finished its I/O in %u ms", slow->name,
			 timeout_ms());
}

static int blame_child(struct error *error)
{
	child_end(&upgrade.child, error);
	return error_prefix(error, "%s", upgrade.program);
}

static int await_child(enum channel_message message, struct error *error)
{
	if (!channel_has_input(upgrade.child.fd) && step_time() <= START_TIMEOUT)
		return STEP_WAITS;
	return channel_receive(upgrade.child.fd, message, NULL, clock_now() + SECOND, error) < 0
		       ? blame_child(error)
		       : 0;
}

static int start_child(struct error *error)
{
	if (!upgrade.has_begun_step &&
	    child_start(&upgrade.child, upgrade.program, upgrade.options->arguments, error) < 0)
		return blame_child(error);
	return await_child(CHANNEL_HELLO, error);
}

static int configure_child(struct error *error)
{
	if (!upgrade.has_begun_step &&
	    child_configure(&upgrade.child, upgrade.program, false, NULL, error) < 0)
		return blame_child(error);
	return await_child(CHANNEL_READY, error);
}

static int pass_early_items(struct error *error)
{
	if (!upgrade.has_begun_step && child_send_early(&upgrade.child, error) < 0)
		return blame_child(error);
	return await_child(CHANNEL_OPENED, error);
}

/* Newcomers wait in the kernel from here on. A handshake cannot be handed over, so it gets a moment to end.
 */
static int await_handshakes(struct error *error)
{
	acceptors_pause(true);
	return target_has_handshakes() && step_time() < HANDSHAKE_WAIT ? STEP_WAITS : 0;
}

static int save_unchanging(struct error *error)
{
	if (upgrade.options->prepare_upgrade(error) < 0)
		return error->code;
	acceptors_hand_over();
	rpc_server_hand_over(*upgrade.server);
	bdevs_hand_over();
	keyring_hand_over();
	return handover_outgoing.failure
		       ? error_set_errno(error, handover_outgoing.failure, "cannot save the state")
		       : 0;
}

/* The pause */

static int save_hosts(struct error *error)
{
	if (!upgrade.has_begun_step) {
		if (target_pause(error) < 0)
			return error->code;
		upgrade.is_paused = true;
		upgrade.paused_at = clock_now();
	}

	int result = target_save(step_time(), upgrade.timeout, &upgrade.counts, error);

	if (result == -EAGAIN && step_time() <= upgrade.timeout)
		return STEP_WAITS;
	return result == -EAGAIN ? error_prefix(error, "after %u ms", timeout_ms()) : result;
}

/*
 * The child is started before the files are collected, since it would close them, and a close can hang. The
 * backends are tried once more, since the child may take a while to open the files.
 */
static step_fn *const steps[] = {
	check_program,	 prepare_slowly,   await_http_clients, await_calls,	 start_child,
	configure_child, probe_backends,   prepare_finally,    pass_early_items, rewrite_journal,
	probe_backends,	 await_handshakes, save_unchanging,    save_hosts,
};

static void give_up(struct error *error)
{
	struct call *call = upgrade.call;

	timer_stop(&upgrade.poll);
	if (upgrade.is_paused)
		target_resume();
	acceptors_pause(false);
	http_port_pause(false);
	hold(false);
	child_end(&upgrade.child, NULL);
	handover_clear(&handover_outgoing);
	upgrade_note_end();
	upgrade.round++;
	upgrade.call = NULL;
	upgrade.is_paused = false;
	error_prefix(error, "not upgraded, and the target runs as before");
	log_warning("%s", error->message);
	call_done(call, error);
}

static void cancel(struct call *call)
{
	struct error error;

	error_format(&error, -ESHUTDOWN, "it has been told to stop");
	give_up(&error);
}

static void miss_close_deadline(const struct error *cause);

static void run_steps(struct timer *timer)
{
	struct error error;

	for (; upgrade.step < ARRAY_SIZE(steps); upgrade.step++) {
		if (!upgrade.has_begun_step)
			upgrade.step_started = clock_now();

		int result = steps[upgrade.step](&error);

		if (result < 0) {
			give_up(&error);
			return;
		}
		upgrade.has_begun_step = result == STEP_WAITS;
		if (result == STEP_WAITS) {
			reactor_start_timer(runtime_control(), timer,
					    upgrade.is_paused ? DRAIN_POLL_PERIOD : POLL_PERIOD, run_steps);
			return;
		}
	}
	upgrade.is_stopping = true;
	upgrade.call->cancel = NULL;
	upgrade.call->outlasts_stop = true;
	closing_watch(upgrade.timeout, miss_close_deadline);
	upgrade.stop();
}

/* After the stop */

/* The child touches no host before it has GO, so another can take the same state if this fails. */
static int load_child(struct error *error)
{
	uint64_t deadline = clock_now() + LOAD_TIMEOUT;

	if (channel_send(upgrade.child.fd, CHANNEL_STATE, &handover_outgoing, deadline, error) < 0 ||
	    channel_receive(upgrade.child.fd, CHANNEL_LOADED, NULL, deadline, error) < 0 ||
	    channel_send(upgrade.child.fd, CHANNEL_GO, NULL, clock_now() + LOAD_TIMEOUT, error) < 0)
		return error->code;
	return 0;
}

static void close_late(void)
{
	module_for_each(module) {
		if (module->close_late)
			module->close_late();
	}
}

/* It opens the files anew. So it waits for their locks, under which a dead child may still be writing. */
static int load_fallback(json_t *closing, struct error *error)
{
	struct child *child = &upgrade.child;
	uint64_t deadline = clock_now() + START_TIMEOUT;

	close_late();
	if (child_start(child, OWN_PROGRAM, upgrade.options->arguments, error) == 0 &&
	    channel_receive(child->fd, CHANNEL_HELLO, NULL, deadline, error) == 0 &&
	    child_configure(child, successor_program(), true, closing, error) == 0 &&
	    channel_receive(child->fd, CHANNEL_READY, NULL, deadline, error) == 0 &&
	    channel_send(child->fd, CHANNEL_EARLY, NULL, deadline, error) == 0 &&
	    channel_receive(child->fd, CHANNEL_OPENED, NULL, deadline, error) == 0 && load_child(error) == 0)
		return 0;
	child_end(child, error);
	return error_prefix(error, "the old program could not take over again, so the target has stopped");
}

static int let_go(struct error *error)
{
	uint64_t deadline = clock_now() + LOAD_TIMEOUT;

	rpc_server_disown(*upgrade.server);
	upgrade.options->replaced(upgrade.child.pid);
	shutdown(upgrade.child.fd, SHUT_WR);
	if (channel_receive(upgrade.child.fd, CHANNEL_SERVING, NULL, deadline, error) < 0)
		return error_prefix(error, "the new process has failed after it took over");
	return 0;
}

static void report_success(struct call *call)
{
	double pause = (double)(clock_now() - upgrade.paused_at) / MILLISECOND;

	log_notice("process %d has taken over %u connections, after a pause of %.1f ms", upgrade.child.pid,
		   upgrade.counts.kept, pause);
	call_return(call, json_pack("{s:i, s:i, s:i, s:f}", "pid", upgrade.child.pid, "connections_kept",
				    upgrade.counts.kept, "connections_closed", upgrade.counts.closed,
				    "pause_ms", pause));
}

/* Adds the outcome to `failure`, which says why the new program does not take over. */
static int fall_back(json_t *closing, struct error *failure, struct error *error)
{
	log_error("%s; the old program takes over again", failure->message);

	int result = load_fallback(closing, error);

	error_prefix(failure, "%s",
		     result < 0 ? error->message : "not upgraded, and the old program goes on");
	return result;
}

static void conclude(bool has_successor, struct error *failure)
{
	struct error error;

	if (has_successor && let_go(&error) < 0)
		*failure = error;
	if (!failure->code)
		report_success(upgrade.call);
	handover_clear(&handover_outgoing);
	call_done(upgrade.call, failure->code ? failure : NULL);
	upgrade.call = NULL;
	upgrade.is_stopping = false;
	close_late();
}

static void miss_close_deadline(const struct error *cause)
{
	struct error failure = *cause;
	struct error error;

	child_discard(&upgrade.child);
	state_let_go();

	json_t *closing = closing_hand_over(&error);
	int result = closing ? fall_back(closing, &failure, &error) : error.code;

	json_decref(closing);
	conclude(result == 0, &failure);
	upgrade.close_sockets();
	if (result == 0) {
		closing_linger(upgrade.options);
		return;
	}
	log_error("%s", error.message);
	log_stop();
	_exit(EXIT_FAILURE);
}

int upgrade_hand_over(struct error *error)
{
	struct error failure = { 0 };
	int result = 0;

	closing_end();
	if (!upgrade.is_stopping)
		return 0;
	state_let_go();
	if (load_child(&failure) < 0) {
		blame_child(&failure);
		result = fall_back(NULL, &failure, error);
	}
	conclude(result == 0, &failure);
	return result;
}

/* Methods */

static int start_upgrade(struct call *call)
{
	const char *program = call_string(call, "program");

	if (upgrade.call)
		return error_set(&call->error, -EBUSY, "another upgrade is under way");
	if (successor_awaits_closing(NULL))
		return error_set(&call->error, -EBUSY,
				 "not upgraded: the last process has yet to close a backend; see status");
	if (!*upgrade.server || call->is_from_file)
		return error_set(&call->error, -EINVAL, "an upgrade can be asked for only on the RPC socket");
	if (program && program[0] != '/')
		return error_set(&call->error, -EINVAL, "'program' must be an absolute path");
	if (!text_copy(upgrade.program, sizeof(upgrade.program), program ? program : successor_program()))
		return error_set(&call->error, -ENAMETOOLONG, "'program' is too long for a path");
	log_notice("upgrading to %s", upgrade.program);
	handover_clear(&handover_outgoing);
	upgrade.call = call;
	upgrade.timeout = (uint64_t)call_number(call, "timeout_ms") * MILLISECOND;
	upgrade.step = 0;
	upgrade.has_begun_step = false;
	call->cancel = cancel;
	reactor_start_timer(runtime_control(), &upgrade.poll, 0, run_steps);
	return CALL_ASYNC;
}

static int get_effects(struct call *call)
{
	json_t *reconnecting = json_array();
	json_int_t kept = 0;

	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		list_for_each(struct controller, controller, &subsystem->controllers, link) {
			const char *reason = queue_handover_refusal(controller->admin);

			if (!reason) {
				kept++;
				continue;
			}
			json_array_append_new(reconnecting,
					      json_pack("{s:s, s:s, s:o, s:s}", "subnqn", subsystem->nqn,
							"hostnqn", controller->hostnqn, "peer_address",
							address_to_json(&controller->admin->info.peer),
							"reason", reason));
		}
	}
	return call_return(call,
			   json_pack("{s:I, s:o}", "controllers_kept", kept, "reconnecting", reconnecting));
}

const struct handler upgrade_handlers[] = {
	{ "heddle_upgrade", .run = start_upgrade, .not_over_http = true },
	{ "heddle_get_upgrade_effects", .run = get_effects },
	{ 0 },
};
