/* Reads a discovery service's log, also to find the subsystem that a connect leaves open. */
#include <stdlib.h>
#include <string.h>

#include "host/api/admin.h"
#include "host/api/controller.h"
#include "nvme/log.h"
#include "util/text.h"

#define MAX_ENTRIES 65536
#define MAX_READS 10

/* Every controller can send this much at once. */
#define CHUNK_SIZE (4 * KIB)

static int read_range(struct heddle_controller *controller, void *target, size_t start, size_t end,
		      struct heddle_error *error)
{
	int result = 0;

	for (size_t offset = start; offset < end && result == 0; offset += CHUNK_SIZE) {
		struct iovec data = { (char *)target + offset, MIN(end - offset, CHUNK_SIZE) };

		result = host_admin_call(controller,
					 host_log_command(NVME_LOG_DISCOVERY, offset, data.iov_len), data,
					 NULL, error);
	}
	return result;
}

/* The log is read in chunks, so it is valid only if its header is the same before and after. */
static int read_log(struct heddle_controller *controller, struct nvme_log_discovery **log,
		    struct heddle_error *error)
{
	struct nvme_log_discovery header;
	int result = read_range(controller, &header, 0, sizeof(header), error);

	for (int attempt = 0; attempt < MAX_READS && result == 0; attempt++) {
		uint64_t count = from_le64(header.numrec);

		if (count > MAX_ENTRIES || from_le16(header.recfmt) != 0)
			return host_fail(error, -EPROTO,
					 "the discovery log has an unknown format, or over %d entries",
					 MAX_ENTRIES);

		size_t size = sizeof(header) + count * sizeof(struct nvme_discovery_entry);

		free(*log);
		*log = malloc(size);
		if (!*log)
			return host_fail(error, -ENOMEM, "no memory for the discovery log");
		**log = header;
		result = read_range(controller, *log, sizeof(header), size, error);
		if (result == 0)
			result = read_range(controller, &header, 0, sizeof(header), error);
		if (result == 0 && from_le64(header.genctr) == from_le64((*log)->genctr) &&
		    from_le64(header.numrec) == count)
			return 0;
	}
	return result < 0 ? result : host_fail(error, -EAGAIN, "the discovery log keeps changing: try again");
}

/* White space in an address would add keys of the peer's choice to the transport string. */
static bool is_one_word(const char *text)
{
	return text_is_printable(text) && !strchr(text, ' ');
}

static int report(const struct nvme_discovery_entry *entry, const struct nvme_transport_id *asked,
		  heddle_discovery_fn *found, void *user)
{
	struct nvme_transport_id id = { .address = { .trtype = entry->trtype, .adrfam = entry->adrfam } };
	char transport[HEDDLE_TRANSPORT_SIZE];
	struct error ignored;

	text_unpad(id.address.traddr, entry->traddr, sizeof(entry->traddr));
	text_unpad(id.address.trsvcid, entry->trsvcid, sizeof(entry->trsvcid));
	text_unpad(id.subnqn, entry->subnqn, NVME_NQN_MAX_LENGTH);
	if ((entry->trtype != NVME_TRTYPE_TCP && entry->trtype != NVME_TRTYPE_RDMA) ||
	    !text_is_printable(id.subnqn) || !is_one_word(id.address.traddr) ||
	    nvme_address_normalize(&id.address, &ignored) < 0)
		return 0;
	/* A host name leaves the family open. */
	if (!asked->address.adrfam || id.address.adrfam == asked->address.adrfam)
		text_copy(id.hostaddr, sizeof(id.hostaddr), asked->hostaddr);
	nvme_transport_id_format(transport, &id);
	return found(user, &(struct heddle_discovery_entry){
				   transport, id.subnqn, entry->subtype, from_le16(entry->portid),
				   (entry->treq & NVME_TREQ_SECURE_CHANNEL) == NVME_TREQ_REQUIRED });
}

static int report_all(const struct nvme_log_discovery *log, const struct nvme_transport_id *asked,
		      heddle_discovery_fn *found, void *user)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < from_le64(log->numrec); i++)
		result = report(&log->entries[i], asked, found, user);
	return result;
}

int heddle_controller_discover(struct heddle_controller *controller, heddle_discovery_fn *found, void *user,
			       struct heddle_error *error)
{
	struct nvme_log_discovery *log = NULL;

	pthread_mutex_lock(&controller->subsystem.loop->lock);

	struct nvme_transport_id asked = controller->settings.endpoint.id;

	pthread_mutex_unlock(&controller->subsystem.loop->lock);

	int result = read_log(controller, &log, error);

	if (result == 0)
		result = report_all(log, &asked, found, user);
	free(log);
	return result;
}

int heddle_discover(struct heddle_context *context, const char *transport,
		    const struct heddle_connect_options *options, heddle_discovery_fn *found, void *user,
		    struct heddle_error *error)
{
	struct heddle_connect_options known;
	struct host_settings settings HOST_WIPED;
	struct nvme_transport_id *id = &settings.endpoint.id;
	struct heddle_controller *controller;
	struct nvme_log_discovery *log = NULL;
	int result = host_read_settings(&settings, &known, transport, options, error);

	if (result < 0)
		return result;
	if (id->address.trtype == NVME_TRTYPE_PCIE)
		return host_fail(error, -EINVAL, "PCIe has no discovery: connect to the device's address");
	if (!id->subnqn[0])
		text_copy(id->subnqn, sizeof(id->subnqn), NVME_DISCOVERY_NQN);
	known.on_event = NULL;
	settings.keep_alive = 0;
	settings.authenticates_only_if_asked = true;
	settings.loss_timeout = 0;
	settings.fast_fail_timeout = 0;
	settings.io_timeout = settings.connect_timeout / 2; /* Admin commands get twice this. */
	result = host_connect_controller(context, &settings, &known, &controller, error);
	if (result < 0)
		return result;
	result = read_log(controller, &log, error);
	heddle_disconnect(controller);
	if (result == 0)
		result = report_all(log, id, found, user);
	free(log);
	return result;
}

struct search {
	struct nvme_transport_id *id;
	char other[NVME_NQN_SIZE];
};

static int note_entry(void *user, const struct heddle_discovery_entry *entry)
{
	struct search *search = user;
	struct nvme_transport_id listed;
	struct error ignored;

	if (entry->type != HEDDLE_DISCOVERY_SUBSYSTEM ||
	    nvme_transport_id_parse(&listed, entry->transport, &ignored) < 0 ||
	    listed.address.trtype != search->id->address.trtype ||
	    strcmp(listed.address.trsvcid, search->id->address.trsvcid) != 0)
		return 0;
	if (!search->id->subnqn[0])
		text_copy(search->id->subnqn, sizeof(search->id->subnqn), listed.subnqn);
	else if (strcmp(search->id->subnqn, listed.subnqn) != 0)
		text_copy(search->other, sizeof(search->other), listed.subnqn);
	return 0;
}

/* The caller may write, so the choice must not be a guess. */
static int find_subsystem(struct heddle_context *context, const char *transport,
			  const struct heddle_connect_options *options, struct nvme_transport_id *id,
			  struct heddle_error *error)
{
	struct search search = { .id = id };
	char address[NVME_ADDRESS_TEXT_SIZE];
	int result = heddle_discover(context, transport, options, note_entry, &search, error);

	nvme_address_format(&id->address, address);
	if (result < 0)
		return result;
	if (!id->subnqn[0])
		return host_fail(error, -ENODEV,
				 "%s: discovery lists no subsystem for this host on this port", address);
	if (search.other[0])
		return host_fail(error, -EINVAL,
				 "%s: there are several subsystems, such as %s and %s: add subnqn", address,
				 id->subnqn, search.other);
	return 0;
}

int heddle_connect(struct heddle_context *context, const char *transport,
		   const struct heddle_connect_options *options, struct heddle_controller **controller,
		   struct heddle_error *error)
{
	struct heddle_connect_options known;
	struct host_settings settings HOST_WIPED;
	struct nvme_transport_id *id = &settings.endpoint.id;
	int result = host_read_settings(&settings, &known, transport, options, error);

	*controller = NULL;
	if (result == 0 && id->address.trtype != NVME_TRTYPE_PCIE && !id->subnqn[0])
		result = find_subsystem(context, transport, options, id, error);
	return result < 0 ? result : host_connect_controller(context, &settings, &known, controller, error);
}
