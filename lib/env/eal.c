/* Starting DPDK's EAL, if hugepages make that worth its time. */
#include "env/env.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <linux/magic.h>
#include <linux/memfd.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>

#include "util/file.h"
#include "util/log.h"
#include "util/text.h"

static bool eal_runs;

/* Takes one page the way EAL will. The free count alone says nothing of permissions or control groups. */
static bool can_map_hugepage(size_t size)
{
	unsigned int size_flag = (unsigned int)__builtin_ctzl(size) << MFD_HUGE_SHIFT;
	int fd = memfd_create("probe", MFD_CLOEXEC | MFD_HUGETLB | size_flag);

	if (fd < 0)
		return false;

	bool usable = fallocate(fd, 0, 0, (off_t)size) == 0;

	close(fd);
	return usable;
}

/* The folder's name is hugepages-SIZEkB. */
static int is_usable_size(const char *folder, void *unused)
{
	size_t size = strtoul(strrchr(folder, '-') + 1, NULL, 10) * KIB;

	return size >= ENV_CHUNK_UNIT && can_map_hugepage(size);
}

static bool hugepages_are_usable(void)
{
	return file_for_each("/sys/kernel/mm/hugepages", "hugepages-", is_usable_size, NULL) > 0;
}

static ssize_t log_eal_line(void *unused, const char *text, size_t length)
{
	log_info("%.*s", (int)(length - (length > 0 && text[length - 1] == '\n')), text);
	return (ssize_t)length;
}

/*
 * EAL locks each mount of hugetlbfs during its start, and keeps them locked if that fails, as it does in a
 * container without /sys/module. The next EAL would wait for ever, be it an upgrade's or another program's.
 */
static int unlock_if_hugetlbfs(const char *link, void *unused)
{
	struct statfs file_system;
	struct stat status;
	uint64_t fd;

	if (text_to_number(basename(link), INT32_MAX, &fd) && fstat((int)fd, &status) == 0 &&
	    S_ISDIR(status.st_mode) && fstatfs((int)fd, &file_system) == 0 &&
	    (uint32_t)file_system.f_type == HUGETLBFS_MAGIC)
		flock((int)fd, LOCK_UN);
	return 0;
}

static int start_eal(void)
{
	/* EAL keeps pointers to its arguments. In memory it shares no file with another process. */
	static char words[][24] = { "heddle",	      "--in-memory",	"--no-pci",
				    "--no-telemetry", "--iova-mode=va", "--log-level=warning" };
	static char main_core[32];
	static char *arguments[ARRAY_SIZE(words) + 2];
	FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = log_eal_line });
	int count = 0;

	if (stream)
		rte_openlog_stream(stream);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		arguments[count++] = words[i];
	snprintf(main_core, sizeof(main_core), "--lcores=0@%d", MAX(sched_getcpu(), 0));
	arguments[count++] = main_core;

	int result = rte_eal_init(count, arguments) < 0 ? -rte_errno : 0;

	if (result < 0)
		file_for_each("/proc/self/fd", "", unlock_if_hugetlbfs, NULL);
	return result;
}

/* EAL pins its caller, and starts a thread that must not take the daemon's signals. */
static int start_eal_keeping_thread_state(void)
{
	cpu_set_t affinity;
	sigset_t blocked;
	sigset_t saved;

	if (sched_getaffinity(0, sizeof(affinity), &affinity) < 0)
		return -errno;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS); /* That is how EAL learns that a page cannot be had. */
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);

	int result = start_eal();

	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	sched_setaffinity(0, sizeof(affinity), &affinity);
	return result;
}

void env_start(const struct env_options *options)
{
	if (options->no_huge) {
		log_notice("using ordinary memory, as --no-huge asks");
		return;
	}
	if (!hugepages_are_usable()) {
		log_notice("using ordinary memory: no hugepages are free for this process");
		return;
	}

	int result = start_eal_keeping_thread_state();

	eal_runs = result == 0;
	if (eal_runs)
		log_notice("using hugepages");
	else
		log_warning("using ordinary memory: DPDK did not start: %s", rte_strerror(-result));
}

void env_stop(void)
{
	if (eal_runs)
		rte_eal_cleanup();
	eal_runs = false;
}

bool env_has_hugepages(void)
{
	return eal_runs;
}
