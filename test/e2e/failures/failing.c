/*
 * For LD_PRELOAD: fails the Nth allocation or system call of a process, as the plan in the file that
 * FAILURES_FILE names says. test/support/failures.py writes that plan.
 */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FRAMES 14
#define PLACES 65536

enum kind {
	NOTHING,
	ALLOCATION,
	SYSTEM_CALL
};

struct plan {
	_Atomic int64_t kind;
	int64_t nth; /* 0 fails none, and fills in `places`. */
	int64_t lasts;
	int64_t kills; /* The process ends in place of the call. */
	_Atomic int64_t calls;
	_Atomic int64_t live_allocations;
	_Atomic int64_t error;	 /* Of the call that was failed. */
	char name[32];		 /* Written last. */
	char stack[4096];	 /* A line with a file and an offset for each frame. */
	uint32_t places[PLACES]; /* A hash of each call's stack. */
};

static struct plan before_main;
static struct plan *plan = &before_main;
static _Atomic bool main_worker_is_done;
static bool counts_allocations;
static __thread bool is_busy __attribute__((tls_model("initial-exec")));

static void note_place(int64_t number)
{
	void *frames[FRAMES];
	uint64_t hash = 0;

	/* Only these bits of an address are the same in every process. */
	for (int i = backtrace(frames, FRAMES); i-- > 0;)
		hash = (hash ^ ((uintptr_t)frames[i] & 0xfff)) * 0x9e3779b97f4a7c15;
	plan->places[number - 1] = (uint32_t)(hash >> 32);
}

static void note_failure(const char *name)
{
	void *frames[2 * FRAMES];
	int count = backtrace(frames, 2 * FRAMES);
	size_t used = 0;
	Dl_info found;

	for (int i = 0; i < count && used < sizeof(plan->stack); i++) {
		if (dladdr(frames[i], &found))
			used += (size_t)snprintf(plan->stack + used, sizeof(plan->stack) - used, "%s %#tx\n",
						 found.dli_fname,
						 (char *)frames[i] - (char *)found.dli_fbase - 1);
	}
	snprintf(plan->name, sizeof(plan->name), "%s", name);
}

static bool fails(enum kind kind, const char *name, int error)
{
	if (plan->kind != kind || is_busy || main_worker_is_done)
		return false;

	int64_t number = ++plan->calls;
	int64_t nth = plan->nth;
	bool is_due = number == nth || (plan->lasts && nth > 0 && number > nth);

	/* Another thread may fail, and tell of it, while this one is still noting its stack. */
	if (is_due)
		plan->error = error;
	is_busy = true;
	if (nth == 0 && number <= PLACES)
		note_place(number);
	if (number == nth)
		note_failure(name);
	is_busy = false;
	if (is_due && plan->kills)
		raise(SIGKILL);
	if (!is_due)
		return false;
	errno = error;
	return true;
}

/* Every function here takes up to six integers or pointers, and passes them on whatever they are. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define ARGUMENTS a, b, c, d, e, f

typedef long any_fn(PARAMETERS);

static any_fn *_Atomic real_free;

/* dlsym() frees the message of its last error, so free() must be known before the first is allocated. */
static any_fn *find(any_fn *_Atomic *known, const char *name)
{
	if (!real_free)
		real_free = (any_fn *)dlsym(RTLD_NEXT, "free");
	if (!*known)
		*known = (any_fn *)dlsym(RTLD_NEXT, name);
	return *known;
}

#define REPLACE(name)                                                                          \
	static any_fn *_Atomic real_##name;                                                    \
	__attribute__((visibility("default"))) long failing_##name(PARAMETERS) __asm__(#name); \
	long failing_##name(PARAMETERS)
#define REAL(name) find(&real_##name, #name)(ARGUMENTS)

/* Allocations */

static long counted(long memory)
{
	plan->live_allocations += memory != 0;
	return memory;
}

/* LeakSanitizer knows the loader's blocks by their caller, so there the real function is a tail call. */
#define ALLOCATOR(name)                               \
	REPLACE(name)                                 \
	{                                             \
		if (fails(ALLOCATION, #name, ENOMEM)) \
			return 0;                     \
		if (!counts_allocations)              \
			return REAL(name);            \
		return counted(REAL(name));           \
	}

ALLOCATOR(malloc)
ALLOCATOR(calloc)
ALLOCATOR(aligned_alloc)
ALLOCATOR(memalign)

REPLACE(realloc)
{
	if (fails(ALLOCATION, "realloc", ENOMEM))
		return 0;
	return a ? REAL(realloc) : counted(REAL(realloc));
}

REPLACE(posix_memalign)
{
	int result = fails(ALLOCATION, "posix_memalign", ENOMEM) ? ENOMEM : (int)REAL(posix_memalign);

	counted(result == 0);
	return result;
}

REPLACE(free)
{
	plan->live_allocations -= a != 0;
	return REAL(free);
}

/* ASan calls this in each new thread, and aborts if it has no memory. */
REPLACE(pthread_getattr_np)
{
	is_busy = true;

	long result = REAL(pthread_getattr_np);

	is_busy = false;
	return result;
}

/* System calls */

#define CALL_IF(condition, name, error, result)                                                     \
	REPLACE(name)                                                                               \
	{                                                                                           \
		return plan->kind == SYSTEM_CALL && (condition) && fails(SYSTEM_CALL, #name, error) \
			       ? (result)                                                           \
			       : REAL(name);                                                        \
	}
#define CALL(name, error) CALL_IF(true, name, error, -1)

/* A pipe or an eventfd has no way to fail, and the log must tell of the failure. */
static bool is_file(long fd)
{
	struct stat status;

	return (int)fd > STDERR_FILENO && syscall(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode);
}

CALL(accept4, EMFILE)
CALL(access, EIO)
CALL(bind, ENOBUFS)
CALL(connect, ENOBUFS)
CALL(copy_file_range, EIO)
CALL(dup, EMFILE)
CALL(epoll_create1, EMFILE)
CALL(eventfd, EMFILE)
CALL(faccessat, EIO)
CALL(fallocate64, ENOSPC)
CALL(fchmod, EIO)
CALL(fdatasync, EIO)
CALL(flock, ENOLCK)
CALL(fstat64, EIO)
CALL(fstatat64, EIO)
CALL(fstatfs64, EIO)
CALL(fsync, EIO)
CALL(ftruncate64, EIO)
CALL(getpeername, ENOBUFS)
CALL(getsockname, ENOBUFS)
CALL(listen, EADDRINUSE)
CALL(lstat64, EIO)
CALL(memfd_create, EMFILE)
CALL(mkdir, ENOSPC)
CALL(mmap64, ENOMEM)
CALL(open64, EMFILE)
CALL(openat64, EMFILE)
CALL(pipe2, EMFILE)
CALL(pread64, EIO)
CALL(preadv64, EIO)
CALL(pwrite64, ENOSPC)
CALL(pwritev64, ENOSPC)
CALL(recv, ENOMEM)
CALL(recvmsg, ENOMEM)
CALL(rename, ENOSPC)
CALL(renameat, ENOSPC)
CALL(send, ENOBUFS)
CALL(sendmsg, ENOBUFS)
CALL(setsockopt, ENOMEM)
CALL(signalfd, EMFILE)
CALL(socket, EMFILE)
CALL(stat64, EIO)
CALL(statx, EIO)
CALL(timerfd_create, EMFILE)
CALL(unlink, EIO)
CALL(unlinkat, EIO)
CALL_IF(is_file(a), read, EIO, -1)
CALL_IF(is_file(a), write, ENOSPC, -1)
CALL_IF((int)b == EPOLL_CTL_ADD, epoll_ctl, ENOSPC, -1)
CALL_IF(true, fopen64, EMFILE, 0)
CALL_IF(true, opendir, EMFILE, 0)
CALL_IF(true, realpath, EIO, 0)
CALL_IF(true, posix_fallocate64, ENOSPC, ENOSPC)
CALL_IF(true, pthread_create, EAGAIN, EAGAIN)
CALL_IF(true, io_setup, EAGAIN, -EAGAIN)
CALL_IF(true, io_submit, EAGAIN, -EAGAIN)
CALL_IF(true, io_uring_queue_init, ENOMEM, -ENOMEM)
CALL_IF(true, io_uring_submit, EAGAIN, -EAGAIN)

/* The plan holds from main(): what libraries do in their constructors is not the program's to handle. */
static any_fn *real_main;

static long begin(PARAMETERS)
{
	const char *path = getenv("FAILURES_FILE");
	int fd = path ? open(path, O_RDWR) : -1;
	struct plan *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	void *frame;

	if (shared == MAP_FAILED)
		abort();
	close(fd);
	backtrace(&frame, 1); /* Its first use loads a library. */
	counts_allocations = !dlsym(RTLD_DEFAULT, "__asan_init");
	plan = shared;

	long status = real_main(ARGUMENTS);

	/* Nor is what they do at exit, such as gcov writing its counts. */
	main_worker_is_done = true;
	return status;
}

typedef int start_fn(any_fn *program, PARAMETERS);

__attribute__((visibility("default"))) start_fn start_main __asm__("__libc_start_main");

int start_main(any_fn *program, PARAMETERS)
{
	real_main = program;
	return ((start_fn *)dlsym(RTLD_NEXT, "__libc_start_main"))(begin, ARGUMENTS);
}
