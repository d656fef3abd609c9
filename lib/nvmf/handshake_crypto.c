/* Handshakes wait here for their turn on a worker, so that a crowd of them cannot occupy the pool. */
#include "nvmf/handshake_crypto.h"

#include "reactor/runtime.h"

#define MAX_RUNNING 2

static struct list waiting = LIST_INITIALIZER(waiting);
static unsigned int running;

static void run(struct work *work)
{
	struct handshake_crypto *crypto = container_of(work, struct handshake_crypto, work);

	crypto->run(crypto);
}

static void start_next(void);

static void finish(struct work *work)
{
	struct handshake_crypto *crypto = container_of(work, struct handshake_crypto, work);

	assert(running > 0);
	running--;
	start_next();
	crypto->done(crypto);
}

static void start_next(void)
{
	if (running == MAX_RUNNING || list_is_empty(&waiting))
		return;
	running++;
	work_submit(runtime_control(), &list_pop(&waiting, struct handshake_crypto, link)->work, run, finish);
}

void handshake_crypto_submit(struct handshake_crypto *crypto)
{
	list_append(&waiting, &crypto->link);
	start_next();
}

void handshake_crypto_cancel(const struct queue *queue)
{
	list_for_each_safe(struct handshake_crypto, crypto, &waiting, link) {
		if (crypto->queue == queue) {
			list_remove(&crypto->link);
			crypto->done(crypto);
		}
	}
}
