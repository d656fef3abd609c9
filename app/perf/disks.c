/*
 * Turns the -r strings into connected namespaces. As in SPDK, each address is a controller of its own, unless
 * --multipath joins them.
 */
#include "disks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/uuid.h"

/* The work on one -r. */
struct search {
	struct disks *disks;
	const struct options *options;
	struct heddle_connect_options connect;
	struct nvme_transport_id wanted;
	bool is_uri;
	size_t found;
	struct error *error;
};

/* As spdk_nvme_perf does. If nothing is left to load, the last cause becomes the failure. */
static void skip(struct search *search, const struct error *cause)
{
	fprintf(stderr, "heddle-perf: skipping: %s\n", cause->message);
	search->disks->last_skipped = *cause;
}

static void show_event(void *user, const struct heddle_event *event)
{
	if (event->type == HEDDLE_EVENT_PATH_DOWN)
		fprintf(stderr, "heddle-perf: reconnecting: %s\n", event->message);
	else if (event->type == HEDDLE_EVENT_PATH_UP)
		fprintf(stderr, "heddle-perf: reconnected to %s\n", event->transport);
}

static bool same_bytes(const uint8_t *a, const uint8_t *b, size_t size, bool *known)
{
	static const uint8_t zeroes[16];

	*known |= memcmp(a, zeroes, size) != 0;
	return memcmp(a, b, size) == 0;
}

static bool same_data(const struct disk *a, const struct disk *b)
{
	bool known = false;

	if (!same_bytes(a->info.uuid, b->info.uuid, sizeof(a->info.uuid), &known) ||
	    !same_bytes(a->info.nguid, b->info.nguid, sizeof(a->info.nguid), &known) ||
	    !same_bytes(a->info.eui64, b->info.eui64, sizeof(a->info.eui64), &known) ||
	    a->info.capacity != b->info.capacity)
		return false;
	return known ||
	       (a->id.subnqn[0] && strcmp(a->id.subnqn, b->id.subnqn) == 0 && a->info.id == b->info.id);
}

static struct disk *find_original(struct disks *disks, struct disk *new)
{
	list_for_each(struct disk, disk, &disks->list, link) {
		if (same_data(disk, new))
			return disk;
	}
	return new;
}

static void name_disk(struct disk *disk)
{
	const struct nvme_address *address = &disk->id.address;

	if (address->trtype == NVME_TRTYPE_PCIE)
		snprintf(disk->name, sizeof(disk->name), "PCIE (%s) NSID %u", address->traddr, disk->info.id);
	else
		snprintf(disk->name, sizeof(disk->name), "%s (addr:%s subnqn:%s) NSID %u",
			 nvme_trtype_name(address->trtype), address->traddr, disk->id.subnqn, disk->info.id);
}

static int check_fit(const struct disk *disk, const struct options *options, struct error *error)
{
	const struct heddle_namespace_info *info = &disk->info;

	if (info->metadata_size)
		return error_set(error, -EOPNOTSUPP, "%s has metadata, which is not supported", disk->name);
	if (options->io_size % info->block_size)
		return error_set(error, -EINVAL, "%s: -o %" PRIu64 " is not a multiple of its block size, %u",
				 disk->name, options->io_size, info->block_size);
	if (options->io_size > info->capacity)
		return error_set(error, -EINVAL, "%s: -o %" PRIu64 " is more than its %" PRIu64 " bytes",
				 disk->name, options->io_size, info->capacity);
	if (options->read_percent < 100 && (info->flags & HEDDLE_NAMESPACE_READ_ONLY))
		return error_set(error, -EROFS, "%s is write protected", disk->name);
	if (options->trims && !(info->flags & HEDDLE_NAMESPACE_CAN_DEALLOCATE))
		return error_set(error, -EOPNOTSUPP, "%s cannot deallocate", disk->name);
	return 0;
}

static int add_disk(struct search *search, const struct nvme_transport_id *id,
		    struct heddle_controller *controller, struct heddle_namespace *ns)
{
	struct disk *disk = malloc(sizeof(*disk));
	struct uuid random = uuid_random();
	struct error cause;

	if (!disk)
		return error_set_errno(search->error, -ENOMEM, "cannot add a namespace");
	*disk = (struct disk){
		.controller = controller, .ns = ns, .info.size = sizeof(disk->info), .id = *id
	};
	heddle_namespace_get_info(ns, &disk->info);
	name_disk(disk);
	if (check_fit(disk, search->options, &cause)) {
		skip(search, &cause);
		free(disk);
		return 0;
	}
	memcpy(&disk->tag, random.bytes, sizeof(disk->tag));
	disk->original = find_original(search->disks, disk);
	list_append(&search->disks->list, &disk->link);
	search->disks->count++;
	return 0;
}

static void announce(const struct nvme_transport_id *id)
{
	if (id->address.trtype == NVME_TRTYPE_PCIE)
		printf("Attached to NVMe Controller at %s\n", id->address.traddr);
	else
		printf("Attached to NVMe over Fabrics controller at %s:%s: %s\n", id->address.traddr,
		       id->address.trsvcid, id->subnqn);
}

static struct heddle_controller *find_subsystem(struct disks *disks, const char *subnqn)
{
	list_for_each(struct disk, disk, &disks->list, link) {
		if (subnqn[0] && strcmp(disk->id.subnqn, subnqn) == 0)
			return disk->controller;
	}
	return NULL;
}

static bool is_listed(struct disks *disks, const struct heddle_namespace *ns)
{
	list_for_each(struct disk, disk, &disks->list, link) {
		if (disk->ns == ns)
			return true;
	}
	return false;
}

static int attach(struct search *search, const char *transport, const struct nvme_transport_id *id)
{
	const struct options *options = search->options;
	struct heddle_controller *controller =
		options->multipath ? find_subsystem(search->disks, id->subnqn) : NULL;
	struct heddle_error cause;
	uint32_t nsid = search->wanted.nsid;
	int result = controller ? heddle_path_add(controller, transport, &search->connect, &cause)
				: heddle_connect(search->disks->context, transport, &search->connect,
						 &controller, &cause);

	if (result && !(controller && result == -EALREADY))
		return error_from_library(search->error, &cause);
	heddle_controller_set_policy(controller, options->policy);
	if (!options->json)
		announce(id);
	for (struct heddle_namespace *ns = NULL; (ns = heddle_namespace_next(controller, ns));) {
		if (nsid && ns != heddle_namespace_find(controller, nsid))
			continue;
		search->found++;
		if (!is_listed(search->disks, ns) && add_disk(search, id, controller, ns))
			return search->error->code;
	}
	return 0;
}

/* A URI means what it does to the library: that port. SPDK's pairs mean all that discovery lists. */
static bool is_wanted(const struct search *search, const struct nvme_address *listed)
{
	const struct nvme_address *wanted = &search->wanted.address;

	if (listed->trtype != wanted->trtype)
		return false;
	if (!search->is_uri)
		return true;
	/* A host name has no family, and cannot be compared with an address. */
	return strcmp(listed->trsvcid, wanted->trsvcid) == 0 &&
	       (!wanted->adrfam || strcmp(listed->traddr, wanted->traddr) == 0);
}

/* Returns 1 on failure, to be told from heddle_discover()'s own errors. */
static int attach_entry(void *user, const struct heddle_discovery_entry *entry)
{
	struct search *search = user;
	struct nvme_transport_id id;

	if (entry->type != HEDDLE_DISCOVERY_SUBSYSTEM)
		return 0;
	if (nvme_transport_id_parse(&id, entry->transport, search->error)) {
		error_prefix(search->error, "a discovery entry");
		skip(search, search->error);
		return 0;
	}
	if (!is_wanted(search, &id.address))
		return 0;
	if (attach(search, entry->transport, &id) == 0)
		return 0;
	if (search->error->code == -ENOMEM)
		return 1;
	skip(search, search->error);
	search->found++;
	return 0;
}

static int discover(struct search *search, const char *transport)
{
	struct heddle_error cause;
	int result = heddle_discover(search->disks->context, transport, &search->connect, attach_entry,
				     search, &cause);

	if (result < 0)
		return error_from_library(search->error, &cause);
	return result ? search->error->code : 0;
}

static int open_transport(struct disks *disks, const struct options *options, const char *transport,
			  struct error *error)
{
	struct search search = { .disks = disks, .options = options, .error = error };
	const struct nvme_transport_id *wanted = &search.wanted;

	if (nvme_transport_id_parse(&search.wanted, transport, error))
		return error_prefix(error, "-r (--transport)");
	search.is_uri = nvme_is_uri(transport + strspn(transport, " \t\r\n"));
	search.connect = (struct heddle_connect_options){
		.size = sizeof(search.connect),
		.flags = (options->header_digest ? HEDDLE_CONNECT_HEADER_DIGEST : 0) |
			 (options->data_digest ? HEDDLE_CONNECT_DATA_DIGEST : 0) |
			 (options->zerocopy ? HEDDLE_CONNECT_ZEROCOPY : 0) |
			 (options->prefer_busy_poll ? HEDDLE_CONNECT_PREFER_BUSY_POLL : 0) |
			 (options->psk_identity_version ? HEDDLE_CONNECT_TLS_IDENTITY_1 : 0),
		.host_nqn = wanted->hostnqn[0] ? wanted->hostnqn : NULL,
		.keep_alive_ms = (int32_t)options->keep_alive_ms,
		.on_event = show_event,
		.psk = options->psk,
		.dhchap_key = options->dhchap_key,
		.dhchap_ctrlr_key = options->dhchap_ctrlr_key,
		.zerocopy_threshold = (uint32_t)options->zerocopy_threshold,
		.socket_priority =
			options->socket_priority ? (uint32_t)options->socket_priority : wanted->priority,
		.busy_poll_usecs = (uint32_t)options->busy_poll_usecs,
		.busy_poll_budget = (uint32_t)options->busy_poll_budget,
		.congestion_control = options->congestion_control,
		.transport_tos = (uint32_t)options->transport_tos,
		.transport_ack_timeout = (uint32_t)options->transport_ack_timeout,
	};

	bool direct = !nvme_transport_id_needs_discovery(wanted);

	if (direct ? attach(&search, transport, wanted) : discover(&search, transport))
		return error->code;
	if (search.found)
		return 0;
	if (wanted->nsid)
		return error_set(error, -ENODEV, "'%s' has no namespace %u", transport, wanted->nsid);
	return error_set(error, -ENODEV, "'%s' offers this host no namespace; check the target's %s",
			 transport, direct ? "namespaces" : "subsystems, listeners and allowed hosts");
}

int disks_open(struct disks *disks, const struct options *options, struct error *error)
{
	/* The regions hold nothing but the load's own buffers. */
	const struct heddle_context_options trusting = { sizeof(trusting), HEDDLE_CONTEXT_TRUST_TARGETS };
	struct heddle_error cause;

	*disks = (struct disks){ .list = LIST_INITIALIZER(disks->list) };
	if (heddle_context_create(&trusting, &disks->context, &cause))
		return error_from_library(error, &cause);
	for (size_t i = 0; i < options->transport_count; i++) {
		if (open_transport(disks, options, options->transports[i], error))
			return error->code;
	}
	if (disks->count > 0)
		return 0;
	*error = disks->last_skipped;
	return error_prefix(error, "nothing is left to load");
}

void disks_close(struct disks *disks)
{
	heddle_context_destroy(disks->context);
	list_for_each_safe(struct disk, disk, &disks->list, link)
		free(disk);
}
