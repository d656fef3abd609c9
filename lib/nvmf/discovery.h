/* The discovery log, and telling hosts when it changes. On the control thread. */
#pragma once

#include "nvmf/command/page.h"
#include "nvmf/subsystem.h"

struct controller;

/* Where a controller's last read of the log ended. Hosts read a long log in small parts, in order. */
struct discovery_cursor {
	bool is_valid;
	uint64_t generation; /* The rest holds only while the log's generation is this. */
	uint64_t count;	     /* Of all entries. */
	uint64_t passed;     /* Of the entries up to and including the current one. */
	/* The current entry. Both are NULL before the first. */
	const struct listener *listener;
	const struct referral *referral;
};

/*
 * Each says for whom a subsystem's entries appear or vanish: for all whom it admits; for one host on its
 * list; for all who are not on it. Call them while it has its listeners.
 */
void discovery_subsystem_changed(const struct subsystem *subsystem);
void discovery_host_changed(const struct subsystem *subsystem, const char *hostnqn, bool has_psk);
void discovery_unlisted_hosts_changed(const struct subsystem *subsystem);

void discovery_referrals_changed(void);

/* The log's generation counter, for a hand-over. */
uint64_t discovery_generation(void);
void discovery_set_generation(uint64_t value);

void discovery_write_log(struct controller *controller, struct page *page);
