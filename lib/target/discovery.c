/* What the discovery log shows to each host, and who is told when that changes. */
#include "target/discovery.h"

#include <string.h>

#include "target/queue.h"
#include "util/text.h"

/* It moves with the content and at no other time: hosts start over when it does. */
static uint64_t generation;

static bool is_admitted(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
{
	return !subsystem || subsystem_admits(subsystem, hostnqn);
}

static bool is_that_host(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
{
	return strcmp(hostnqn, changed_host) == 0;
}

static bool is_stranger(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
{
	return !subsystem_find_host(subsystem, hostnqn);
}

static void announce(const struct subsystem *subsystem, const char *changed_host,
		     bool (*concerns)(const struct subsystem *, const char *, const char *))
{
	const struct subsystem *discovery = subsystem_find(NVME_DISCOVERY_NQN);

	if (!discovery || (subsystem && list_is_empty(&subsystem->listeners)))
		return;
	generation++;
	list_for_each(struct controller, controller, &discovery->controllers, link) {
		if (concerns(subsystem, controller->hostnqn, changed_host))
			event_raise(controller, EVENT_DISCOVERY_CHANGED);
	}
}

void discovery_subsystem_changed(const struct subsystem *subsystem)
{
	if (subsystem->options.allow_any_host || !list_is_empty(&subsystem->hosts))
		announce(subsystem, NULL, is_admitted);
}

void discovery_host_changed(const struct subsystem *subsystem, const char *hostnqn, bool has_psk)
{
	if (!subsystem->options.allow_any_host || has_psk)
		announce(subsystem, hostnqn, is_that_host);
}

void discovery_strangers_changed(const struct subsystem *subsystem)
{
	announce(subsystem, NULL, is_stranger);
}

void discovery_referrals_changed(void)
{
	announce(NULL, NULL, is_admitted);
}

/* The address to give this host for a port, or NULL if the port is not for it. */
static const char *traddr_for(const struct port *port, const struct queue *admin)
{
	const struct nvme_address *asked = &admin->info.local;
	unsigned int filter = target_options()->discovery_filter;
	const char *traddr = port->is_wildcard ? asked->traddr : port->address.traddr;

	/* Nobody can dial a wildcard, and only in the family that the host used do we know an address. */
	if (port->is_wildcard && port->address.adrfam != asked->adrfam)
		return NULL;
	if (((filter & DISCOVERY_MATCH_TRANSPORT) && port->address.trtype != asked->trtype) ||
	    ((filter & DISCOVERY_MATCH_ADDRESS) && strcmp(traddr, asked->traddr) != 0) ||
	    ((filter & DISCOVERY_MATCH_SERVICE) && strcmp(port->address.trsvcid, asked->trsvcid) != 0))
		return NULL;
	return traddr;
}

static void fill_entry(struct nvme_discovery_entry *entry, const struct nvme_address *address,
		       const char *traddr, const char *subnqn)
{
	memset(entry, 0, sizeof(*entry));
	entry->trtype = (uint8_t)address->trtype;
	entry->adrfam = (uint8_t)address->adrfam;
	/* On "not required", libnvme 1.3 asks for TLS, and so nvme connect-all finds no disk. */
	entry->treq = NVME_TREQ_NOT_SPECIFIED;
	entry->cntlid = to_le16(NVME_CNTLID_DYNAMIC);
	entry->asqsz = to_le16(NVME_ADMIN_QUEUE_SIZE);
	text_pad(entry->trsvcid, sizeof(entry->trsvcid), address->trsvcid);
	text_pad(entry->traddr, sizeof(entry->traddr), traddr);
	text_copy(entry->subnqn, sizeof(entry->subnqn), subnqn);
	if (address->trtype == NVME_TRTYPE_RDMA) {
		entry->tsas.rdma.qptype = NVME_RDMA_QPTYPE_CONNECTED;
		entry->tsas.rdma.prtype = NVME_RDMA_PRTYPE_NOT_SPECIFIED;
		entry->tsas.rdma.cms = NVME_RDMA_CMS_RDMA_CM;
	}
}

static void demand_security(struct nvme_discovery_entry *entry)
{
	entry->treq = NVME_TREQ_REQUIRED;
	if (entry->trtype == NVME_TRTYPE_TCP)
		entry->tsas.tcp.sectype = NVME_TCP_SECTYPE_TLS_1_3;
}

static void write_listener(struct page *page, const struct listener *listener, const char *traddr)
{
	const struct port *port = listener->port;
	struct nvme_discovery_entry entry;

	if (page_skip(page, sizeof(entry)))
		return;
	fill_entry(&entry, &port->address, traddr, listener->subsystem->nqn);
	entry.subtype = NVME_SUBTYPE_NVM;
	if (port->is_secure)
		demand_security(&entry);
	entry.treq |= NVME_TREQ_DISABLE_SQ_FLOW;
	entry.portid = to_le16(port->id);
	entry.asqsz = to_le16((uint16_t)port->transport->options.max_aq_depth);
	if (listener->subsystem->is_discovery) {
		bool same_everywhere = target_options()->discovery_filter == 0;

		entry.subtype = NVME_SUBTYPE_CURRENT_DISCOVERY;
		entry.eflags = to_le16(NVME_EFLAGS_EPCSD | (same_everywhere ? NVME_EFLAGS_DUPRETINFO : 0));
	}
	page_write(page, &entry, sizeof(entry));
}

static void write_referral(struct page *page, const struct referral *referral)
{
	struct nvme_discovery_entry entry;

	fill_entry(&entry, &referral->address, referral->address.traddr, referral->subnqn);
	/* SPDK's reading: with another NQN it announces a subsystem that lives elsewhere. */
	entry.subtype =
		strcmp(referral->subnqn, NVME_DISCOVERY_NQN) == 0 ? NVME_SUBTYPE_REFERRAL : NVME_SUBTYPE_NVM;
	if (referral->secure_channel)
		demand_security(&entry);
	page_write(page, &entry, sizeof(entry));
}

static void write_entries(const struct controller *controller, struct page *page)
{
	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		const struct allowed_host *host = subsystem_find_host(subsystem, controller->hostnqn);

		if (!subsystem_admits(subsystem, controller->hostnqn))
			continue;
		list_for_each(struct listener, listener, &subsystem->listeners, link) {
			const char *traddr = traddr_for(listener->port, controller->admin);

			if (traddr && (!listener->port->is_secure || (host && host->keys.psk[0])))
				write_listener(page, listener, traddr);
		}
	}
	list_for_each(struct referral, referral, target_referrals(), link)
		write_referral(page, referral);
}

void discovery_write_log(const struct controller *controller, struct page *page)
{
	struct page measure = { 0 };

	write_entries(controller, &measure);

	struct nvme_log_discovery header = {
		.genctr = to_le64(generation),
		.numrec = to_le64(measure.position / sizeof(struct nvme_discovery_entry)),
	};

	page_write(page, &header, sizeof(header));
	write_entries(controller, page);
}
