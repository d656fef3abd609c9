/* The control plane, as the daemon starts and stops it. All of it is for the control thread. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

#define CONTROL_MAX_MODULES 32
#define CONTROL_MAX_PCI_DEVICES 256

/* Which PCI devices may be attached: all but those listed, or only those. */
struct pci_filter {
	bool allows_only_listed;
	size_t count;
	char listed[CONTROL_MAX_PCI_DEVICES][sizeof("00000000:00:00.0")]; /* Normalized. */
};

/* The strings must outlive the control plane. Each may be NULL. */
struct control_options {
	const char *socket;
	const char *allowed_methods; /* For clients, separated by commas. */
	const char *config;
	const char *state_directory;
	const char *metrics; /* ADDRESS:PORT */
	const char *modules[CONTROL_MAX_MODULES];
	void (*ready)(void); /* Called when the ports are open, and when --wait-for-rpc begins to wait. */
	struct pci_filter pci;
	bool ignore_config_errors;
	bool wait_for_rpc;
	bool check_only; /* Do a dry run of the configuration, then end. */
};

/* Takes the socket, and reads the state or the configuration. It needs no runtime, and starts nothing. */
int control_open(const struct control_options *options, struct error *error);

/*
 * After runtime_start(). Brings the configuration into effect, opens the ports, and serves. `ended` comes
 * when all is torn down again: after control_stop(), or with the reason why it could not start.
 */
void control_start(done_fn *ended, void *context);

/* It may be called at any time after control_start(), and more than once. */
void control_stop(void);

/* After control_open(), also a failed one. After `ended`, if it was started, and before runtime_stop(). */
void control_close(void);
