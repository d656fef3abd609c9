/* Adding and removing namespaces. Neither pauses any other namespace. */
#include "nvmf/namespace.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "bdev/origin.h"
#include "nvmf/admission.h"
#include "nvmf/handover/handover.h"
#include "nvmf/redirect.h"
#include "nvmf/reservation/store.h"
#include "util/cache_line.h"

static uint64_t last_generation;
static struct hash_table ptpl_files;

struct namespace *namespace_find(const struct subsystem *subsystem, uint32_t nsid)
{
	struct namespace *ns =
		nsid - 1 < subsystem->options.max_namespaces ? subsystem->by_nsid[nsid - 1] : NULL;

	return ns && ns->state == NAMESPACE_LIVE ? ns : NULL;
}

void namespace_add_smart_totals(const struct namespace *ns, struct smart_totals *totals)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		const struct ns_channel *ns_channel = &ns->ns_channels[i];
		const struct io_counters *counters = &ns_channel->counters;
		uint64_t copies = counter_get(&ns_channel->copies);

		totals->bytes_read += counter_get(&counters->bytes[IO_KIND_READ]) +
				      counter_get(&ns_channel->blocks_compared) * ns_channel->block_size;
		totals->bytes_written += counter_get(&counters->bytes[IO_KIND_WRITE]);
		totals->read_commands += counter_get(&counters->operations[IO_KIND_READ]) +
					 counter_get(&ns_channel->compares) + copies;
		totals->write_commands += counter_get(&counters->operations[IO_KIND_WRITE]) + copies;
		totals->media_errors += counter_get(&ns_channel->media_errors);
	}
}

void namespace_add_io_totals(const struct namespace *ns, struct io_totals *totals)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		io_totals_add(totals, &ns->ns_channels[i].counters);
		io_waits_add(&totals->waits, &ns->ns_channels[i].waits);
	}
}

bool namespace_has_ptpl_file(const char *path)
{
	return hash_find_string(&ptpl_files, path);
}

/* Two namespaces with one file, in whatever subsystems, would overwrite each other's reservations. */
static int claim_ptpl_file(struct namespace *ns, struct error *error)
{
	if (!ns->options.ptpl_file)
		return 0;

	const struct namespace *owner = hash_entry(hash_find_string(&ptpl_files, ns->options.ptpl_file),
						   struct namespace, by_ptpl_file);

	if (owner)
		return error_set(error, -EEXIST, "namespace %u of %s has the same ptpl_file; give another",
				 owner->options.nsid, owner->subsystem->nqn);
	hash_add_string(&ptpl_files, &ns->by_ptpl_file, ns->options.ptpl_file);
	return 0;
}

static void free_namespace(struct namespace *ns)
{
	if (ns->by_ptpl_file.key)
		hash_remove(&ptpl_files, &ns->by_ptpl_file);
	host_list_clear(&ns->hosts);
	free((char *)ns->options.ptpl_file);
	free(ns->ns_channels);
	free(ns);
}

void namespace_free_if_unused(struct namespace *ns)
{
	struct subsystem *subsystem = ns->subsystem;
	struct error failure = ns->failure;
	done_fn *done = ns->done;
	void *context = ns->context;

	if (!ns->is_drained || reservation_is_busy(&ns->reservation) || ns->flush.running)
		return;
	namespace_add_smart_totals(ns, &subsystem->retired);
	subsystem->by_nsid[ns->options.nsid - 1] = NULL;
	assert(subsystem->namespace_count > 0);
	subsystem->namespace_count--;
	bdev_release(&ns->claim);
	free_namespace(ns);
	subsystem_settle(subsystem);
	if (done)
		done(context, failure.code ? &failure : NULL);
}

/* Where that reactor's commands look the namespace up. */
static struct ns_channel **ns_channel_entry(struct namespace *ns, const struct reactor *reactor)
{
	return &subsystem_ns_channels(ns->subsystem, reactor->index)[ns->options.nsid - 1];
}

static void finish_removal(struct reactor_iter *iter)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);

	ns->is_drained = true;
	namespace_free_if_unused(ns);
}

static void close_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);
	struct bdev_channel *channel = ns->ns_channels[reactor->index].channel;

	if (channel)
		bdev_channel_close(channel);
	for_each_reactor_continue(iter);
}

static void close_channels(struct bdev_drain *drain)
{
	for_each_reactor(&container_of(drain, struct namespace, drain)->iter, close_channel,
			 runtime_control(), finish_removal);
}

/* The access bytes do not stop a closing controller, whose Flush of all namespaces may yet come here. */
static void hide_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);

	*ns_channel_entry(ns, reactor) = NULL;
	if (ns->ns_channels[reactor->index].channel)
		admission_fail_waiting(&ns->ns_channels[reactor->index]);
	for_each_reactor_continue(iter);
}

struct bdev *namespace_filter(const struct namespace *ns)
{
	return ns->redirect ? ns->redirect->filter : NULL;
}

void namespace_drain(struct namespace *ns, struct bdev_drain *drain,
		     void (*drained)(struct bdev_drain *drain))
{
	bdev_drain_stack(namespace_filter(ns), ns->bdev, drain, drained);
}

void namespace_continue_removal(struct namespace *ns)
{
	namespace_drain(ns, &ns->drain, close_channels);
}

static void drain(struct reactor_iter *iter)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);

	if (ns->redirect) {
		ns->redirect->is_removed = true;
		ns->redirect->removed(ns->redirect);
	} else {
		namespace_continue_removal(ns);
	}
}

static void begin_removal(struct namespace *ns)
{
	assert(ns->state != NAMESPACE_REMOVING);
	ns->state = NAMESPACE_REMOVING;
	list_remove_if_linked(&ns->link);
	access_update_namespace(ns);
	for_each_reactor(&ns->iter, hide_on_reactor, runtime_control(), drain);
}

void namespace_discard(struct namespace *ns)
{
	if (ns->state == NAMESPACE_LIVE)
		begin_removal(ns);
	else
		ns->is_unwanted = true;
}

void namespace_remove(struct namespace *ns, done_fn *done, void *context)
{
	ns->done = done;
	ns->context = context;
	begin_removal(ns);
}

void namespace_announce_change(const struct namespace *ns)
{
	list_for_each(struct controller, controller, &ns->subsystem->controllers, link) {
		if (access_is_visible(controller, ns))
			event_namespace_changed(controller, ns->options.nsid);
	}
}

static void on_bdev_event(struct bdev_claim *claim, enum bdev_event event)
{
	struct namespace *ns = container_of(claim, struct namespace, claim);

	if (event == BDEV_EVENT_REMOVED) {
		if (ns->state == NAMESPACE_LIVE)
			log_notice("removing namespace %u of %s: its bdev %s is gone", ns->options.nsid,
				   ns->subsystem->nqn, ns->bdev->name);
		namespace_discard(ns);
		return;
	}
	namespace_announce_change(ns);
}

struct namespace *namespace_of_bdev(const struct bdev *bdev)
{
	struct namespace *ns = bdev->claim && bdev->claim->event == on_bdev_event
				       ? container_of(bdev->claim, struct namespace, claim)
				       : NULL;

	return ns && ns->state == NAMESPACE_LIVE ? ns : NULL;
}

static void advertise(struct namespace *ns)
{
	struct list *head = &ns->subsystem->namespaces;
	struct list *before = head->previous;

	while (before != head &&
	       container_of(before, struct namespace, link)->options.nsid > ns->options.nsid)
		before = before->previous;
	list_prepend(before, &ns->link);
	assert(ns->state == NAMESPACE_OPENING);
	ns->state = NAMESPACE_LIVE;
	access_update_namespace(ns);
}

static void finish_opening(struct reactor_iter *iter)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);
	done_fn *done = ns->done;

	if (ns->is_unwanted && !ns->failure.code)
		error_format(&ns->failure, -ENODEV, "bdev %s or subsystem %s was deleted meanwhile",
			     ns->bdev->name, ns->subsystem->nqn);
	if (ns->failure.code) {
		begin_removal(ns);
		return;
	}
	namespace_take_over_state(ns);
	advertise(ns);
	ns->done = NULL;
	if (done)
		done(ns->context, NULL);
}

static void open_channel(struct reactor_iter *iter, struct reactor *reactor)
{
	struct namespace *ns = container_of(iter, struct namespace, iter);
	struct ns_channel *ns_channel = &ns->ns_channels[reactor->index];

	if (!ns->failure.code && groups_at(reactor->index)->takes_connections) {
		int result = bdev_channel_open(ns->bdev, reactor, &ns_channel->channel);

		if (result == 0) {
			ns_channel->accounts = ns_channel->channel->accounts->of_kind;
			list_init(&ns_channel->waiting);
			*ns_channel_entry(ns, reactor) = ns_channel;
		} else {
			ns_channel->channel = NULL;
			error_format_errno(&ns->failure, result, "cannot open bdev %s on core %d",
					   ns->bdev->name, reactor->core);
		}
	}
	for_each_reactor_continue(iter);
}

static void open_channels(struct work *work)
{
	for_each_reactor(&container_of(work, struct namespace, load)->iter, open_channel, runtime_control(),
			 finish_opening);
}

static void load_reservations(struct work *work)
{
	struct namespace *ns = container_of(work, struct namespace, load);
	struct error error;
	struct stat status;

	/* A save renames a new file over it. */
	if (stat(ns->options.ptpl_file, &status) == 0 && !S_ISREG(status.st_mode))
		error_format(&ns->failure, -EINVAL, "ptpl_file %s is not a regular file; give another",
			     ns->options.ptpl_file);
	else if (reservation_load(ns, &ns->reservation.state, &error) < 0)
		ns->failure = error;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static const char *shared_identifier(const struct namespace_options *a, const struct namespace_options *b)
{
	if (uuid_equal(&a->uuid, &b->uuid))
		return "uuid";
	if (!is_zero(a->nguid, sizeof(a->nguid)) && memcmp(a->nguid, b->nguid, sizeof(a->nguid)) == 0)
		return "nguid";
	if (!is_zero(a->eui64, sizeof(a->eui64)) && memcmp(a->eui64, b->eui64, sizeof(a->eui64)) == 0)
		return "eui64";
	return NULL;
}

static int check_against_others(const struct subsystem *subsystem, const struct namespace_options *options,
				struct error *error)
{
	for (uint32_t i = 0; i < subsystem->options.max_namespaces; i++) {
		const struct namespace *other = subsystem->by_nsid[i];

		if (!other)
			continue;

		const char *shared = shared_identifier(options, &other->options);

		if (shared)
			return error_set(error, -EEXIST, "namespace %u of %s has the same %s; give another",
					 i + 1, subsystem->nqn, shared);
	}
	return 0;
}

static int choose_nsid(const struct subsystem *subsystem, uint32_t *nsid, struct error *error)
{
	uint32_t highest = subsystem->options.max_namespaces;

	if (*nsid > highest)
		return error_set(error, -EINVAL, "NSID %u is above max_namespaces of %s, which is %u", *nsid,
				 subsystem->nqn, highest);
	if (*nsid > 0) {
		const struct namespace *holder = subsystem->by_nsid[*nsid - 1];

		if (!holder)
			return 0;
		return error_set(error, -EEXIST, "NSID %u of %s is taken by bdev %s%s", *nsid, subsystem->nqn,
				 holder->bdev->name,
				 holder->state == NAMESPACE_REMOVING ? ", whose I/O is still draining" : "");
	}
	while (++*nsid <= highest) {
		if (!subsystem->by_nsid[*nsid - 1])
			return 0;
	}
	return error_set(error, -ENOSPC,
			 "all %u NSIDs of %s are taken; create it with a higher max_namespaces", highest,
			 subsystem->nqn);
}

static int check_group(const struct subsystem *subsystem, uint32_t group, struct error *error)
{
	if (group >= 1 && group <= subsystem->options.max_namespaces)
		return 0;
	return error_set(error, -EINVAL, "anagrpid %u is not within 1 to %u, the max_namespaces of %s", group,
			 subsystem->options.max_namespaces, subsystem->nqn);
}

static int settle_options(const struct subsystem *subsystem, const struct bdev *bdev,
			  struct namespace_options *options, struct error *error)
{
	if (subsystem->is_discovery)
		return error_set(error, -EINVAL, "the discovery subsystem has no namespaces");
	if (!IS_POWER_OF_TWO(bdev->block_size) || bdev->block_size < 512 ||
	    bdev->block_size > BDEV_LARGE_BUFFER)
		return error_set(
			error, -EINVAL,
			"bdev %s has blocks of %u bytes, which NVMe cannot describe; use 512 or 4096",
			bdev->name, bdev->block_size);
	if (choose_nsid(subsystem, &options->nsid, error) < 0)
		return error->code;
	if (uuid_is_zero(&options->uuid))
		options->uuid = bdev->uuid;
	if (!options->without_eui64 && is_zero(options->eui64, sizeof(options->eui64)))
		memcpy(options->eui64, bdev->eui64, sizeof(options->eui64));
	if (!options->without_nguid && is_zero(options->nguid, sizeof(options->nguid)))
		memcpy(options->nguid, bdev->nguid, sizeof(options->nguid));
	/* ESXi shows no disk without one. */
	if (!options->without_nguid && is_zero(options->nguid, sizeof(options->nguid)))
		memcpy(options->nguid, bdev->uuid.bytes, sizeof(options->nguid));
	if (options->anagrpid == 0)
		options->anagrpid = options->nsid;
	return check_group(subsystem, options->anagrpid, error);
}

static struct namespace *allocate(struct subsystem *subsystem, struct bdev *bdev,
				  const struct namespace_options *options)
{
	struct namespace *ns = calloc(1, sizeof(*ns));

	if (!ns)
		return NULL;
	host_list_init(&ns->hosts);
	reservation_init(&ns->reservation);
	ns->options = *options;
	ns->options.ptpl_file = options->ptpl_file ? strdup(options->ptpl_file) : NULL;
	ns->ns_channels = calloc_lines(runtime_reactor_count(), sizeof(*ns->ns_channels));
	if (!ns->ns_channels || (options->ptpl_file && !ns->options.ptpl_file)) {
		free_namespace(ns);
		return NULL;
	}
	ns->bdev = bdev;
	ns->subsystem = subsystem;
	ns->generation = ++last_generation;
	snprintf(ns->owner, sizeof(ns->owner), "subsystem %s", subsystem->nqn);
	ns->claim = (struct bdev_claim){ .owner = ns->owner, .event = on_bdev_event };
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		ns->ns_channels[i] = (struct ns_channel){ .bdev = bdev,
							  .generation = ns->generation,
							  .block_size = bdev->block_size };
	return ns;
}

int namespace_add(struct subsystem *subsystem, struct bdev *bdev, const struct namespace_options *options,
		  uint32_t *nsid, done_fn *done, void *context, struct error *error)
{
	struct namespace_options settled = *options;

	if (settle_options(subsystem, bdev, &settled, error) < 0)
		return error->code;

	namespace_take_over_options(subsystem, bdev, &settled);

	struct namespace *ns = allocate(subsystem, bdev, &settled);

	if (!ns)
		return error_set_errno(error, -ENOMEM, "cannot add a namespace to %s", subsystem->nqn);
	/* A claimed bdev is left to bdev_claim(), whose message says more than one about identifiers. */
	if ((!bdev->claim &&
	     (check_against_others(subsystem, &settled, error) < 0 || claim_ptpl_file(ns, error) < 0)) ||
	    bdev_claim(bdev, &ns->claim, error) < 0) {
		free_namespace(ns);
		return error->code;
	}
	bdev_note_host_data(bdev);
	subsystem->by_nsid[settled.nsid - 1] = ns;
	subsystem->namespace_count++;
	ns->done = done;
	ns->context = context;
	*nsid = settled.nsid;
	if (ns->options.ptpl_file)
		work_submit_isolated(runtime_control(), &ns->load, load_reservations, open_channels);
	else
		open_channels(&ns->load);
	return 0;
}

int namespace_show_to_host(struct namespace *ns, const char *hostnqn, bool visible, struct error *error)
{
	struct allowed_host *host = host_list_find(&ns->hosts, hostnqn);

	if (!ns->options.no_auto_visible)
		return error_set(error, -EINVAL,
				 "every host sees namespace %u of %s; add it with no_auto_visible",
				 ns->options.nsid, ns->subsystem->nqn);
	if (visible && !host && host_list_add(&ns->hosts, hostnqn, error) < 0)
		return error->code;
	if (!visible && host) {
		host_list_remove(&ns->hosts, host);
		free(host);
	}
	access_update_namespace(ns);
	return 0;
}

int namespace_set_ana_group(struct namespace *ns, uint32_t group, struct error *error)
{
	if (check_group(ns->subsystem, group, error) < 0)
		return error->code;
	if (ns->options.anagrpid == group)
		return 0;
	ns->options.anagrpid = group;
	access_update_namespace(ns);
	list_for_each(struct controller, controller, &ns->subsystem->controllers, link) {
		if (!access_is_visible(controller, ns))
			continue;
		/* Linux takes the group from Identify, which only the second event makes it read. */
		event_ana_changed(controller);
		event_namespace_changed(controller, ns->options.nsid);
	}
	return 0;
}
