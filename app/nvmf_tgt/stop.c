/* A thread of its own takes the signal, since the control thread may be the one that hangs. */
#include "stop.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define START_TIMEOUT_SECONDS 3
#define STOP_TIMEOUT_SECONDS 30
#define LAST_WORDS_SECONDS 2

static sigset_t stopping;
static int notice_fd;
static atomic_bool may_drain;
static atomic_int caught;
static atomic_bool is_retiring;
static sem_t has_stopped_waiting;
static pthread_t thread;
static volatile sig_atomic_t exit_status;

static void end(int number)
{
	_exit(exit_status);
}

/* Nobody may be reading standard error either. */
static void give_up(int status, const char *message)
{
	sigset_t alarms;

	exit_status = status;
	signal(SIGALRM, end);
	sigemptyset(&alarms);
	sigaddset(&alarms, SIGALRM);
	pthread_sigmask(SIG_UNBLOCK, &alarms, NULL);
	alarm(LAST_WORDS_SECONDS);

	ssize_t written = write(STDERR_FILENO, message, strlen(message));

	(void)written;
	_exit(status);
}

static void *await_signal(void *unused)
{
	sigset_t awaited = stopping;
	int number = SIGTERM;

	sigaddset(&awaited, SIGRTMIN);
	do
		sigwait(&awaited, &number);
	while (number == SIGRTMIN && !is_retiring);
	caught = number == SIGRTMIN ? 0 : number;
	sem_post(&has_stopped_waiting);
	while (!caught)
		pause();
	eventfd_write(notice_fd, (eventfd_t)number);
	sleep(START_TIMEOUT_SECONDS);
	if (!may_drain)
		give_up(exit_status, "NOTICE: stopping while the start still waits for its input\n");
	sleep(STOP_TIMEOUT_SECONDS - START_TIMEOUT_SECONDS);
	give_up(EXIT_FAILURE, "ERROR: a backend did not finish its I/O in time; ending without it\n");
	return NULL;
}

static int start_thread(void)
{
	sigset_t all;
	sigset_t saved;

	sem_init(&has_stopped_waiting, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int result = pthread_create(&thread, NULL, await_signal, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (result == 0) {
		pthread_setname_np(thread, "signals");
		pthread_detach(thread);
	}
	return -result;
}

int stop_catch_signals(int early_status)
{
	struct sigaction hangup;

	exit_status = early_status;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGUSR1, SIG_IGN);
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGINT);
	sigaddset(&stopping, SIGTERM);
	sigaddset(&stopping, SIGQUIT);
	/* It stays ignored under nohup. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&stopping, SIGHUP);
	sigprocmask(SIG_SETMASK, &stopping, NULL);
	notice_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	int result = notice_fd < 0 ? -errno : start_thread();

	return result < 0 ? result : notice_fd;
}

void stop_expect_drain(void)
{
	may_drain = true;
}

/* Otherwise the thread could take a signal just as the process ends, and nobody would hear of it. */
void stop_forward_to(pid_t successor)
{
	is_retiring = true;
	pthread_kill(thread, SIGRTMIN);
	while (sem_wait(&has_stopped_waiting) < 0)
		continue;
	if (caught)
		kill(successor, caught);
}
