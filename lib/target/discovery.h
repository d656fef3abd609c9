/* The discovery log, and telling hosts when it changes. On the control thread. */
#pragma once

#include "target/command/page.h"
#include "target/subsystem.h"

struct controller;

/*
 * Each says for whom a subsystem's entries appear or vanish: for all whom it admits; for one host on its
 * list; for all who are not on it. Call them while it has its listeners.
 */
void discovery_subsystem_changed(const struct subsystem *subsystem);
void discovery_host_changed(const struct subsystem *subsystem, const char *hostnqn, bool has_psk);
void discovery_strangers_changed(const struct subsystem *subsystem);

void discovery_referrals_changed(void);

void discovery_write_log(const struct controller *controller, struct page *page);
