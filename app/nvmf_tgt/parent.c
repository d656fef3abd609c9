/*
 * The parent and the daemon share a socket, which each daemon hands to the next. An old daemon writes its
 * successor's ID there. When the parent is killed the socket closes, and the daemon kills itself.
 */
#include "parent.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "notify.h"
#include "reactor/runtime.h"
#include "stop.h"
#include "util/file.h"
#include "util/handover.h"
#include "util/log.h"
#include "util/text.h"

#define SOCKET_VARIABLE "HEDDLE_PARENT_SOCKET"
#define DAEMON_VARIABLE "HEDDLE_PARENT_DAEMON"
#define NAME "nvmf_tgt-parent"
#define WORKERS_TIMEOUT SECOND
#define LOOK_PERIOD (100 * MILLISECOND)

static struct {
	bool is_successor;
	int own_end; /* In the first process only. */
	struct watch daemon_end;
	pid_t successor;
} parent = { .own_end = -1, .daemon_end.fd = -1 };

static _Noreturn void end_like(int status)
{
	if (WIFSIGNALED(status)) {
		sigset_t none;

		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		signal(WTERMSIG(status), SIG_DFL);
		sigemptyset(&none);
		sigprocmask(SIG_SETMASK, &none, NULL);
		raise(WTERMSIG(status));
	}
	_exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

/* A daemon that was replaced just as it was told to stop may not have passed that on. */
static void follow(int fd, pid_t *daemon, int stop_signal)
{
	for (pid_t next; recv(fd, &next, sizeof(next), MSG_DONTWAIT) == sizeof(next);) {
		*daemon = next;
		if (stop_signal)
			kill(next, stop_signal);
	}
}

static int is_worker(const char *task, void *unused)
{
	char path[PATH_MAX];
	char name[32];

	snprintf(path, sizeof(path), "%s/comm", task);
	return text_read_line(name, sizeof(name), path) >= 0 && strstr(name, "worker");
}

/* The kernel's list is asked, since even a thread's end may hang, in the close of its descriptors. */
static bool has_workers(void)
{
	return file_for_each("/proc/self/task", "", is_worker, NULL) > 0;
}

static bool set_variable(const char *name, int value)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", value);
	return setenv(name, text, 1) == 0;
}

/* A fresh image of the program gives all memory back. But execv() waits for every other thread to end. */
static void shrink(int fd, pid_t daemon)
{
	static char name[] = NAME;

	if (!has_workers() && fcntl(fd, F_SETFD, 0) == 0 && set_variable(SOCKET_VARIABLE, fd) &&
	    set_variable(DAEMON_VARIABLE, daemon))
		execv("/proc/self/exe", (char *[]){ name, NULL });
}

/* In the daemon's own image, another thread may take a SIGCHLD. So there it looks again after a while. */
static _Noreturn void wait_for_daemon(int fd, pid_t daemon, bool has_old_image)
{
	const struct timespec *period = has_old_image ? &(struct timespec){ .tv_nsec = LOOK_PERIOD } : NULL;
	sigset_t signals;
	int stop_signal = 0;
	int status;

	prctl(PR_SET_NAME, NAME);
	close_range(STDERR_FILENO + 1, (unsigned int)fd - 1, 0);
	close_range((unsigned int)fd + 1, ~0U, 0);

	/* The daemon has left the signals that stop it blocked. */
	sigprocmask(SIG_SETMASK, NULL, &signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	for (;;) {
		pid_t ended = waitpid(-1, &status, WNOHANG);

		follow(fd, &daemon, stop_signal);
		if (ended < 0 || daemon <= 0)
			_exit(EXIT_FAILURE);
		if (ended == daemon)
			end_like(status);
		if (has_old_image && !stop_signal)
			shrink(fd, daemon);

		int number = ended > 0 ? SIGCHLD : sigtimedwait(&signals, NULL, period);

		if (number > 0 && number != SIGCHLD) {
			stop_signal = number;
			follow(fd, &daemon, 0);
			kill(daemon, number);
		}
	}
}

void parent_run_if_asked(void)
{
	const char *fd_text = getenv(SOCKET_VARIABLE);
	const char *daemon_text = getenv(DAEMON_VARIABLE);
	uint64_t fd;
	uint64_t daemon;

	if (fd_text && daemon_text && text_to_number(fd_text, INT32_MAX, &fd) &&
	    text_to_number(daemon_text, INT32_MAX, &daemon))
		wait_for_daemon((int)fd, (pid_t)daemon, false);
}

static bool is_main_process_of_service(void)
{
	const char *text = getenv("SYSTEMD_EXEC_PID");
	uint64_t pid;

	return getenv("NOTIFY_SOCKET") && text && text_to_number(text, INT32_MAX, &pid) &&
	       (pid_t)pid == getpid();
}

int parent_prepare_upgrade(struct error *error)
{
	int ends[2];

	if (!parent.is_successor && parent.own_end < 0 && !is_main_process_of_service()) {
		if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
		    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
			return error_set_errno(error, -errno, "cannot prepare to wait for the new process");
		signal(SIGCHLD, SIG_DFL);
		parent.own_end = ends[0];
		parent.daemon_end.fd = ends[1];
	}
	if (parent.daemon_end.fd >= 0)
		handover_add_descriptor(&handover_outgoing,
					handover_add(&handover_outgoing, NULL, 0, "parent"),
					parent.daemon_end.fd);
	return 0;
}

void parent_note_replaced(pid_t successor)
{
	parent.successor = successor;
	if (parent.daemon_end.fd >= 0)
		send(parent.daemon_end.fd, &successor, sizeof(successor), MSG_NOSIGNAL);
	else
		notify_main_pid(successor);
	stop_forward_to(successor);
}

/* No further upgrade comes meanwhile, so the successor is the daemon. */
void parent_linger(bool has_successor_ended)
{
	sigset_t signals;
	int status;

	if (parent.own_end < 0) {
		if (has_successor_ended)
			_exit(EXIT_FAILURE);
		return;
	}
	if (waitpid(parent.successor, &status, WNOHANG) == parent.successor)
		end_like(status);
	sigprocmask(SIG_SETMASK, NULL, &signals);

	int number = sigtimedwait(&signals, NULL, &(struct timespec){ 0 });

	if (number > 0)
		kill(parent.successor, number);
}

static void die_with_parent(struct watch *watch, uint32_t events)
{
	kill(getpid(), SIGKILL);
}

void parent_adopt(void)
{
	parent.is_successor = true;
	parent.daemon_end = (struct watch){
		.ready = die_with_parent,
		.fd = handover_take_descriptor(handover_find(&handover_incoming, "parent")),
	};
	if (parent.daemon_end.fd >= 0 && reactor_watch(runtime_control(), &parent.daemon_end, EPOLLRDHUP) < 0)
		log_warning("there is no memory to watch the parent process, so the target would outlive it");
}

void parent_stay_if_needed(void)
{
	if (parent.own_end < 0 || !parent.successor)
		return;
	for (uint64_t end = clock_now() + WORKERS_TIMEOUT; has_workers() && clock_now() < end;)
		nanosleep(&(struct timespec){ .tv_nsec = MILLISECOND }, NULL);
	wait_for_daemon(parent.own_end, parent.successor, true);
}
