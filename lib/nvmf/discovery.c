/* What the discovery log shows to each host, and who is told when that changes. */
#include "nvmf/discovery.h"

#include <string.h>

#include "nvmf/incident.h"
#include "nvmf/queue.h"
#include "util/text.h"

/* It moves with the content and at no other time: hosts start over when it does. */
static uint64_t generation;

static bool is_host_allowed(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
{
	return !subsystem || subsystem_host_allowed(subsystem, hostnqn);
}

static bool is_that_host(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
{
	return strcmp(hostnqn, changed_host) == 0;
}

static bool is_unlisted(const struct subsystem *subsystem, const char *hostnqn, const char *changed_host)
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
	if (subsystem->options.allow_any_host || !list_is_empty(&subsystem->hosts.all))
		announce(subsystem, NULL, is_host_allowed);
}

void discovery_host_changed(const struct subsystem *subsystem, const char *hostnqn, bool has_psk)
{
	if (!subsystem->options.allow_any_host || has_psk)
		announce(subsystem, hostnqn, is_that_host);
}

void discovery_unlisted_hosts_changed(const struct subsystem *subsystem)
{
	announce(subsystem, NULL, is_unlisted);
}

void discovery_referrals_changed(void)
{
	announce(NULL, NULL, is_host_allowed);
}

/* A host on another machine would dial its own loopback interface. */
static bool can_reach(const struct queue *admin, const char *traddr)
{
	const struct queue_info *info = &admin->info;

	return strcmp(info->peer.traddr, info->local.traddr) == 0 ||
	       nvme_traddr_is_loopback(info->local.traddr) || nvme_traddr_is_loopback(info->peer.traddr) ||
	       !nvme_traddr_is_loopback(traddr);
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
	return can_reach(admin, traddr) ? traddr : NULL;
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

static bool is_listed(const struct controller *controller, const struct listener *listener)
{
	if (!traddr_for(listener->port, controller->admin))
		return false;

	const struct allowed_host *host = subsystem_find_host(listener->subsystem, controller->hostnqn);

	/* A host with a psk is refused without TLS, and no other host can use TLS. */
	return listener->port->is_secure == (host && host->keys.psk[0]);
}

/* The listeners that this controller's host is shown. `previous` is NULL for the first. */
static const struct listener *next_listener(const struct controller *controller,
					    const struct listener *previous)
{
	const struct list *all = target_subsystems();
	const struct subsystem *subsystem =
		previous ? previous->subsystem : list_first(all, struct subsystem, link);

	for (; subsystem; subsystem = list_next(all, subsystem, struct subsystem, link), previous = NULL) {
		const struct list *head = &subsystem->listeners;

		if (!subsystem_host_allowed(subsystem, controller->hostnqn))
			continue;
		for (struct list *link = previous ? previous->link.next : head->next; link != head;
		     link = link->next) {
			if (is_listed(controller, container_of(link, struct listener, link)))
				return container_of(link, struct listener, link);
		}
	}
	return NULL;
}

/* The same for the referrals. */
static const struct referral *next_referral(const struct controller *controller,
					    const struct referral *previous)
{
	const struct list *all = target_referrals();
	const struct referral *referral = previous ? list_next(all, previous, struct referral, link)
						   : list_first(all, struct referral, link);

	while (referral && !can_reach(controller->admin, referral->address.traddr))
		referral = list_next(all, referral, struct referral, link);
	return referral;
}

/* Moves to the next entry: the listeners, and then the referrals. Returns false after the last. */
static bool advance(const struct controller *controller, struct discovery_cursor *cursor)
{
	if (!cursor->referral)
		cursor->listener = next_listener(controller, cursor->listener);
	if (!cursor->listener)
		cursor->referral = next_referral(controller, cursor->referral);
	cursor->passed++;
	return cursor->listener || cursor->referral;
}

static void rewind_cursor(struct discovery_cursor *cursor)
{
	cursor->passed = 0;
	cursor->listener = NULL;
	cursor->referral = NULL;
}

/* `nvme connect-all` under a wrong host NQN finds nothing, and says nothing. */
static void note_if_all_is_hidden(const struct controller *controller)
{
	bool has_hidden = false;

	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		if (subsystem->is_discovery || list_is_empty(&subsystem->listeners))
			continue;
		if (subsystem_host_allowed(subsystem, controller->hostnqn))
			return;
		has_hidden = true;
	}
	if (has_hidden)
		incident_note(INCIDENT_REFUSED, &controller->admin->info.peer, controller->hostnqn,
			      NVME_DISCOVERY_NQN,
			      "discovery shows this host no subsystem, since no subsystem allows the host");
}

static struct discovery_cursor *current_cursor(struct controller *controller)
{
	struct discovery_cursor *cursor = &controller->discovery;

	/* When the target stops, it closes the controllers, and frees listeners without a new generation. */
	if (cursor->is_valid && cursor->generation == generation && !controller->is_closing)
		return cursor;
	if (!cursor->is_valid)
		note_if_all_is_hidden(controller);
	*cursor = (struct discovery_cursor){ .is_valid = true, .generation = generation };
	while (advance(controller, cursor))
		cursor->count++;
	rewind_cursor(cursor);
	return cursor;
}

void discovery_write_log(struct controller *controller, struct page *page)
{
	const uint64_t entry_size = sizeof(struct nvme_discovery_entry);
	struct discovery_cursor *cursor = current_cursor(controller);
	struct nvme_log_discovery header = { .genctr = to_le64(generation),
					     .numrec = to_le64(cursor->count) };

	page_write(page, &header, sizeof(header));

	uint64_t start = page->position;
	uint64_t end = page->offset + page->length;

	for (uint64_t i = (MAX(page->offset, start) - start) / entry_size;
	     i < cursor->count && start + i * entry_size < end; i++) {
		if (cursor->passed > i + 1)
			rewind_cursor(cursor);
		while (cursor->passed < i + 1)
			advance(controller, cursor);
		page->position = start + i * entry_size;
		if (cursor->listener)
			write_listener(page, cursor->listener,
				       traddr_for(cursor->listener->port, controller->admin));
		else
			write_referral(page, cursor->referral);
	}
	page->position = start + cursor->count * entry_size;
}

uint64_t discovery_generation(void)
{
	return generation;
}

void discovery_set_generation(uint64_t value)
{
	generation = value;
}
