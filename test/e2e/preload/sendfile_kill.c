/* Preloaded, it kills the program at its third sendfile(). */
#include <signal.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved. */
__attribute__((visibility("default"))) ssize_t sendfile(int to, int from, off_t *offset, size_t count)
{
	static int calls;

	if (++calls == 3)
		raise(SIGKILL);
	return syscall(SYS_sendfile, to, from, offset, count);
}
