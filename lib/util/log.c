/* The log. Lines pass through a non-blocking pipe to one thread, which alone can wait for standard error. */
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/text.h"

#define LINE_SIZE 2048
#define LIMIT_WINDOW (5 * SECOND)
#define LIMIT_LINES 50
#define STOP_TIMEOUT_SECONDS 2

_Static_assert(LINE_SIZE <= PIPE_BUF, "a line enters the pipe whole or not at all");

static _Atomic enum log_level threshold = LOG_LEVEL_NOTICE;
static atomic_uint dropped;
static int pipe_ends[2] = { -1, -1 };
static pthread_t writer;
static bool goes_to_journal;

void log_set_level(enum log_level level)
{
	threshold = level;
}

enum log_level log_get_level(void)
{
	return threshold;
}

const char *log_level_name(enum log_level level)
{
	static const char *const names[] = { "ERROR", "WARNING", "NOTICE", "INFO", "DEBUG" };

	return names[level];
}

/* systemd names the stream that leads to the journal, since a child's standard error may be another. */
static bool stderr_is_the_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char own[64];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(own, stream) == 0;
}

static size_t write_prefix(char *line, size_t size, enum log_level level)
{
	struct timespec now;
	struct tm parts;

	/* The journal has its own clock, and takes the level as syslog's number. */
	if (goes_to_journal)
		return (size_t)snprintf(line, size, "<%d>", LOG_ERR + level);

	/* UTC, because local time may read a file. */
	clock_gettime(CLOCK_REALTIME, &now);

	size_t length = strftime(line, size, "%FT%T", gmtime_r(&now.tv_sec, &parts));

	return length + (size_t)snprintf(line + length, size - length,
					 ".%03ldZ %s: ", now.tv_nsec / (long)MILLISECOND,
					 log_level_name(level));
}

static void emit(enum log_level level, const char *text)
{
	char line[LINE_SIZE];
	size_t length = write_prefix(line, sizeof(line), level);

	length += text_escape(line + length, sizeof(line) - length, text);
	line[length++] = '\n';
	if (write(log_descriptor(), line, length) < 0)
		dropped++;
}

static void emit_formatted(enum log_level level, const char *format, va_list arguments)
{
	char text[LINE_SIZE];
	int saved_errno = errno;

	vsnprintf(text, sizeof(text), format, arguments);
	emit(level, text);
	errno = saved_errno;
}

void log_write(enum log_level level, const char *format, ...)
{
	va_list arguments;

	if (level > threshold)
		return;
	va_start(arguments, format);
	emit_formatted(level, format, arguments);
	va_end(arguments);
}

void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
{
	va_list arguments;

	if (level > threshold)
		return;

	uint64_t now = clock_now();
	uint64_t start = limit->window_start;

	if (now > start + LIMIT_WINDOW && atomic_compare_exchange_strong(&limit->window_start, &start, now)) {
		unsigned int lines = atomic_exchange(&limit->lines, 0);

		if (lines > LIMIT_LINES)
			log_write(level, "%u lines like the next were left out", lines - LIMIT_LINES);
	}
	if (limit->lines++ >= LIMIT_LINES)
		return;
	va_start(arguments, format);
	emit_formatted(level, format, arguments);
	va_end(arguments);
}

static void *copy_to_stderr(void *unused)
{
	char buffer[4 * LINE_SIZE];
	ssize_t length;

	while ((length = read(pipe_ends[0], buffer, sizeof(buffer))) > 0) {
		for (ssize_t done = 0, step; done < length; done += step) {
			step = write(STDERR_FILENO, buffer + done, (size_t)(length - done));
			if (step <= 0)
				break;
		}
		if (buffer[length - 1] == '\n' && dropped > 0)
			dprintf(STDERR_FILENO, "%u log lines were dropped: standard error was too slow\n",
				atomic_exchange(&dropped, 0));
	}
	return NULL;
}

int log_start(struct error *error)
{
	sigset_t all;
	sigset_t saved;

	goes_to_journal = stderr_is_the_journal();
	if (pipe2(pipe_ends, O_CLOEXEC) < 0)
		return error_set_errno(error, -errno, "cannot make the log's pipe");
	fcntl(pipe_ends[1], F_SETFL, O_NONBLOCK);

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int result = pthread_create(&writer, NULL, copy_to_stderr, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (result != 0) {
		close(pipe_ends[0]);
		close(pipe_ends[1]);
		pipe_ends[0] = pipe_ends[1] = -1;
		return error_set_errno(error, -result, "cannot start the log's thread");
	}
	pthread_setname_np(writer, "log");
	return 0;
}

int log_descriptor(void)
{
	return pipe_ends[1] >= 0 ? pipe_ends[1] : STDERR_FILENO;
}

void log_stop(void)
{
	struct timespec deadline;

	if (pipe_ends[1] < 0)
		return;
	close(pipe_ends[1]);
	pipe_ends[1] = -1;

	/* A standard error that nobody reads must not keep the process from ending. */
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += STOP_TIMEOUT_SECONDS;
	if (pthread_timedjoin_np(writer, NULL, &deadline) == 0)
		close(pipe_ends[0]);
}
