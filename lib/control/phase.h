/* How far the daemon's start has come, and what its command line allows. control.c sets both. */
#pragma once

#include "control/call.h"
#include "control/options.h"

enum daemon_state {
	DAEMON_LOADING_SETTINGS,
	DAEMON_WAITING, /* For framework_start_init. */
	DAEMON_LOADING,
	DAEMON_SERVING,
	DAEMON_STOPPING,
};

/* `options` is not copied. `start_init` ends the start-up phase, when a client asks for that. */
void phase_init(const struct control_options *options, void (*start_init)(void));

enum daemon_state phase_state(void);

/* Answers the calls that wait for the ports to open, if the new state decides that. */
void phase_set_state(enum daemon_state state);

/* Why the start has failed, or NULL. It is set before DAEMON_STOPPING. */
const struct error *phase_failure(void);
void phase_set_failure(const struct error *error);

/* While an upgrade passes the configuration on, no call may begin. */
void phase_set_upgrading(bool is_upgrading);
bool phase_is_upgrading(void);

/* The state as SPDK's two phases. */
enum method_phase phase_current(void);

/* The file of -c, or NULL. */
const char *phase_config_file(void);

/* Whether --rpcs-allowed lets clients call it. */
bool phase_allows_method(const struct method *method);

/* Fails if -u, -A or -B keeps the daemon from the device at this normalized address. */
int phase_check_pci(const char *address, struct error *error);

/* Handlers. Both answer when the ports are open, and the first ends the start-up phase. */
int phase_start_init(struct call *call);
int phase_wait_init(struct call *call);

/* The end of a message that refuses to change what is fixed at the start. Empty if nothing is saved. */
const char *phase_next_start_advice(void);
