/*
 * NVMe/TCP: one receive buffer for each thread, so that an idle queue keeps none. Nothing stays in it between
 * two polls, and no caller's code runs during one.
 */
#include "host/transport/tcp.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_key_t key;
static bool has_key;

/* The destructor is libc's, since a thread may outlive a plugin that has this library linked in. */
static void create_key(void)
{
	has_key = pthread_key_create(&key, free) == 0;
}

void *host_tcp_scratch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_key);
	if (unlikely(!has_key))
		return NULL;

	void *scratch = pthread_getspecific(key);

	if (likely(scratch))
		return scratch;
	scratch = malloc(TCP_SCRATCH_SIZE);
	if (scratch && pthread_setspecific(key, scratch) != 0) {
		free(scratch);
		return NULL;
	}
	return scratch;
}
