/* nvmf_tgt, the target daemon: its process, and the order in which its parts start and stop. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "control/upgrade/successor.h"
#include "module/table.h"
#include "notify.h"
#include "options.h"
#include "parent.h"
#include "stop.h"
#include "util/log.h"
#include "util/trace.h"

#define EXIT_USAGE 2

static void take_signal(struct watch *watch, uint32_t events)
{
	eventfd_t number;

	if (eventfd_read(watch->fd, &number) < 0)
		return;
	log_notice("stopping on SIG%s", sigabbrev_np((int)number));
	notify_stopping();
	control_stop();
}

/* Otherwise a pipe, a socket or a disk would get the number, and with it all that is printed. */
static int open_standard_descriptors(struct error *error)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return error_set_errno(error, -errno, "cannot open /dev/null as descriptor %d", fd);
	}
	return 0;
}

/* Every connection is a descriptor, and the usual soft limit is 1024. */
static void set_limits(const struct options *options)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	if (options->limits_core_dumps)
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
}

static void ended(void *outcome, const struct error *error)
{
	*(struct error *)outcome = error ? *error : (struct error){ 0 };
	reactor_quit(runtime_control());
}

static int serve(int signal_fd, struct error *error)
{
	struct watch signals = { .ready = take_signal, .fd = signal_fd };
	int result = reactor_watch(runtime_control(), &signals, EPOLLIN);

	if (result < 0)
		return error_set_errno(error, result, "cannot wait for signals");
	control_start(ended, error);
	reactor_run(runtime_control());
	reactor_unwatch(runtime_control(), &signals);
	return error->code;
}

static int run(const struct options *options, int signal_fd, struct error *error)
{
	trace_configure(&options->runtime.cores, (uint32_t)options->trace_entries);
	if (control_open(&options->control, error) < 0 ||
	    (!successor_is_taking_over() && trace_set_groups(options->trace_groups, error) < 0)) {
		control_close();
		return error->code;
	}
	stop_expect_drain();
	env_start(&options->env);

	bool has_runtime = runtime_start(&options->runtime, error) == 0;
	int result = has_runtime ? serve(signal_fd, error) : error->code;

	control_close();
	if (has_runtime)
		runtime_stop();
	env_stop();
	trace_close();
	return result;
}

int main(int count, char **arguments)
{
	struct options options;
	struct error error;

	parent_run_if_asked();
	if (open_standard_descriptors(&error) < 0) {
		log_error("%s", error.message);
		return EXIT_FAILURE;
	}

	int result = options_parse(&options, count, arguments, &error);

	if (result < 0)
		log_error("%s", error.message);
	if (result != 0)
		return result < 0 ? EXIT_USAGE : EXIT_SUCCESS;
	options.control.builtin_modules = builtin_modules;
	options.control.ready = notify_ready;
	options.control.arguments = arguments;
	options.control.prepare_upgrade = parent_prepare_upgrade;
	options.control.replaced = parent_note_replaced;
	options.control.took_over = parent_adopt;
	options.control.linger = parent_linger;
	set_limits(&options);
	successor_begin();

	/* A check that was cut short has not passed. */
	int signal_fd = stop_catch_signals(options.control.check_only ? EXIT_FAILURE : EXIT_SUCCESS);

	result = signal_fd < 0 ? error_set_errno(&error, signal_fd, "cannot wait for signals")
			       : log_start(&error);
	if (result == 0)
		result = run(&options, signal_fd, &error);
	if (result < 0 && successor_is_taking_over())
		successor_refuse(&error);
	if (result < 0)
		log_error("%s", error.message);
	else if (options.control.check_only)
		printf("%s is valid\n", options.control.config);
	log_stop();
	parent_stay_if_needed();
	return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
