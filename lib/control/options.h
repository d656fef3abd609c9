/* The daemon's command line, as far as the control plane needs it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct error;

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
	const char *http;	     /* ADDRESS:PORT. The next three are its files. */
	const char *http_credentials;
	const char *http_certificate;
	const char *http_private_key;
	const char *config;
	const char *state_directory;
	const char *metrics;			  /* ADDRESS:PORT */
	const char *modules[CONTROL_MAX_MODULES]; /* To load. */
	struct module *const *builtin_modules;	  /* Ends with NULL. */
	void (*ready)(void); /* Called when the ports are open, and when --wait-for-rpc begins to wait. */

	/* For an upgrade: the command line, and what the program does for its process ID. */
	char *const *arguments;
	int (*prepare_upgrade)(struct error *error); /* It may add to `handover_outgoing`. */
	void (*replaced)(pid_t successor);	     /* In the old process, as it lets go. */
	void (*took_over)(void);		     /* In the new one, while it has `handover_incoming`. */
	/* Again and again in an old process that still waits for a backend. It may end the process. */
	void (*linger)(bool has_successor_ended);

	struct pci_filter pci;
	bool ignore_config_errors;
	bool wait_for_rpc;
	bool check_only; /* Do a dry run of the configuration, then end. */
};
