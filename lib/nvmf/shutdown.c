/* The flushes of a controller's shutdown. */
#include "nvmf/shutdown.h"

#include "nvmf/access.h"
#include "nvmf/controller.h"
#include "nvmf/namespace.h"

static uint64_t last_number;

static void start_flush(struct namespace *ns);

static void flushed(struct bdev_control_io *io)
{
	struct namespace *ns = container_of(io, struct namespace, flush.io);
	struct shutdown_flush *flush = &ns->flush;
	bool is_wanted_again = flush->wanted > flush->running;

	*(io->io.status ? &flush->failed : &flush->succeeded) = flush->running;
	flush->running = 0;
	if (is_wanted_again)
		start_flush(ns);
	else
		namespace_free_if_unused(ns);
}

static void start_flush(struct namespace *ns)
{
	ns->flush.running = ns->flush.wanted;
	ns->flush.io.io = (struct bdev_io){ .type = BDEV_IO_FLUSH };
	bdev_submit_from_control(namespace_filter(ns) ? namespace_filter(ns) : ns->bdev, &ns->flush.io,
				 flushed);
}

/* ANA states and reservations stop a Flush, but not a shutdown. */
static struct namespace *find_cached(const struct controller *controller, uint32_t nsid)
{
	struct namespace *ns = namespace_find(controller->subsystem, nsid);

	return ns && ns->bdev->write_cache && !(controller->access[nsid - 1] & ACCESS_HIDDEN) ? ns : NULL;
}

void shutdown_start(struct controller *controller)
{
	controller->shutdown_number = ++last_number;
	for (uint32_t nsid = 1; nsid <= controller->subsystem->options.max_namespaces; nsid++) {
		struct namespace *ns = find_cached(controller, nsid);

		if (!ns)
			continue;
		ns->flush.wanted = controller->shutdown_number;
		if (!ns->flush.running)
			start_flush(ns);
	}
}

enum shutdown_state shutdown_state(const struct controller *controller)
{
	uint64_t number = controller->shutdown_number;
	enum shutdown_state state = SHUTDOWN_FLUSHED;

	for (uint32_t nsid = 1; nsid <= controller->subsystem->options.max_namespaces; nsid++) {
		const struct namespace *ns = find_cached(controller, nsid);

		if (!ns || ns->flush.wanted < number || ns->flush.succeeded >= number)
			continue;
		if (ns->flush.failed >= number)
			return SHUTDOWN_FAILED;
		state = SHUTDOWN_FLUSHING;
	}
	return state;
}
