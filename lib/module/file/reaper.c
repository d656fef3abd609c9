/*
 * The last thread to leave an address space waits for its Linux AIO, and closes its descriptors only after
 * that. A target that is killed while such I/O hangs would so keep its ports and locks. Therefore, while I/O
 * is stuck, a child process shares the address space. It waits until all descriptor tables are closed, and
 * is then the last to leave. It is not there all the time, since it keeps the memory a little longer.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reactor/descriptor.h"
#include "util/log.h"

#define MAX_PAGES 4096

static struct {
	int pipe[2]; /* Every table has the end for writing, and nobody writes. */
	atomic_int stuck_rings;
	atomic_uint changes; /* Those that `work` has yet to follow. */
	struct work work;
	pid_t pid;
	size_t page_size;
	void *_Atomic pages[MAX_PAGES];
	_Alignas(64) char stack[64 * KIB];
} reaper = { .pipe = { -1, -1 } };

/* It borrows a worker's thread-local storage, so it makes only bare system calls, and does not return. */
__attribute__((no_sanitize("address", "undefined"))) static int wait_for_end(void *unused)
{
	bool has_ended = false;
	char byte;

	syscall(SYS_prctl, PR_SET_NAME, "aio_reaper", 0, 0, 0);
	syscall(SYS_setsid);
	if (syscall(SYS_dup3, reaper.pipe[0], 0, 0) == 0 && syscall(SYS_close_range, 1, UINT_MAX, 0) == 0)
		has_ended = syscall(SYS_read, 0, &byte, 1) == 0;
	for (size_t i = 0; has_ended && i < MAX_PAGES; i++) {
		if (reaper.pages[i])
			syscall(SYS_munmap, reaper.pages[i], reaper.page_size);
	}
	return (int)syscall(SYS_exit, 0);
}

/* Valgrind ends a program that makes such a process, and ThreadSanitizer takes it for a fork. */
static bool may_clone(void)
{
#ifdef __SANITIZE_THREAD__
	return false;
#else
	const char *preloaded = getenv("LD_PRELOAD");

	return !preloaded || !strstr(preloaded, "vgpreload");
#endif
}

static void start_reaper(void)
{
	reaper.pid =
		may_clone() ? clone(wait_for_end, reaper.stack + sizeof(reaper.stack), CLONE_VM, NULL) : 0;
	if (reaper.pid >= 0)
		return;
	log_limited(LOG_LEVEL_WARNING,
		    "cannot start a process: %s; if the target is killed now, the next one must wait for "
		    "stuck I/O",
		    strerror(errno));
	reaper.pid = 0;
}

static void stop_reaper(void)
{
	kill(reaper.pid, SIGKILL);
	while (waitpid(reaper.pid, NULL, __WCLONE) < 0 && errno == EINTR)
		continue;
	reaper.pid = 0;
}

static void follow_changes(struct work *work)
{
	for (unsigned int seen = reaper.changes; seen > 0;
	     seen = atomic_fetch_sub(&reaper.changes, seen) - seen) {
		bool is_needed = reaper.stuck_rings > 0;

		if (is_needed && !reaper.pid)
			start_reaper();
		else if (!is_needed && reaper.pid)
			stop_reaper();
	}
}

void file_reaper_note_stuck(bool is_stuck)
{
	reaper.stuck_rings += is_stuck ? 1 : -1;
	if (reaper.changes++ == 0)
		work_submit(NULL, &reaper.work, follow_changes, NULL);
}

void file_reaper_swap_page(void *old, void *new)
{
	for (size_t i = 0; i < MAX_PAGES; i++) {
		void *expected = old;

		if (reaper.pages[i] == old &&
		    atomic_compare_exchange_strong(&reaper.pages[i], &expected, new))
			return;
	}
}

int file_reaper_prepare(struct error *error)
{
	if (reaper.pipe[0] >= 0)
		return 0;
	if (pipe2(reaper.pipe, O_CLOEXEC) < 0)
		return error_set_errno(error, -errno, "cannot set up asynchronous I/O");
	reaper.page_size = (size_t)getpagesize();
	descriptor_share(reaper.pipe[1]);
	return 0;
}
