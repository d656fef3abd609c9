/* The daemon's state, which methods read, and the calls that wait for its ports to open. */
#include "control/phase.h"

#include <assert.h>
#include <string.h>

#include "control/state.h"

static struct {
	const struct control_options *options;
	void (*start_init)(void);
	enum daemon_state state;
	bool is_upgrading;
	struct error failure;
	struct list waiting_calls;
} phase = { .waiting_calls = LIST_INITIALIZER(phase.waiting_calls) };

void phase_init(const struct control_options *options, void (*start_init)(void))
{
	phase.options = options;
	phase.start_init = start_init;
}

enum daemon_state phase_state(void)
{
	return phase.state;
}

void phase_set_state(enum daemon_state state)
{
	struct error error = phase.failure;

	assert(state > phase.state);
	phase.state = state;
	if (state < DAEMON_SERVING)
		return;
	if (!error.code)
		error_format(&error, -ESHUTDOWN, "the target is stopping");
	for (struct call *call; (call = list_pop(&phase.waiting_calls, struct call, wait_link));)
		call_done(call, state == DAEMON_SERVING ? NULL : &error);
}

const struct error *phase_failure(void)
{
	return phase.failure.code ? &phase.failure : NULL;
}

void phase_set_failure(const struct error *error)
{
	phase.failure = *error;
}

void phase_set_upgrading(bool is_upgrading)
{
	phase.is_upgrading = is_upgrading;
}

bool phase_is_upgrading(void)
{
	return phase.is_upgrading;
}

enum method_phase phase_current(void)
{
	return phase.state <= DAEMON_WAITING ? PHASE_STARTUP : PHASE_RUNTIME;
}

const char *phase_config_file(void)
{
	return phase.options->config;
}

bool phase_allows_method(const struct method *method)
{
	const char *list = phase.options->allowed_methods;
	size_t length = strlen(method->name);

	for (const char *name = list; name; name = strchr(name, ',')) {
		name += strspn(name, ", ");
		if (strcspn(name, ", ") == length && strncmp(name, method->name, length) == 0)
			return true;
	}
	return !list;
}

int phase_check_pci(const char *address, struct error *error)
{
	const struct pci_filter *filter = &phase.options->pci;
	bool is_listed = false;

	for (size_t i = 0; i < filter->count; i++)
		is_listed |= strcmp(filter->listed[i], address) == 0;
	if (is_listed == filter->allows_only_listed)
		return 0;
	return error_set(error, -EPERM,
			 "nvmf_tgt's %s excludes PCI device %s; restart nvmf_tgt without that flag",
			 is_listed	 ? "--pci-blocked"
			 : filter->count ? "--pci-allowed"
					 : "--no-pci",
			 address);
}

int phase_wait_init(struct call *call)
{
	if (phase.state == DAEMON_SERVING)
		return 0;
	list_append(&phase.waiting_calls, &call->wait_link);
	return CALL_ASYNC;
}

int phase_start_init(struct call *call)
{
	int result = phase_wait_init(call);

	if (result == CALL_ASYNC)
		phase.start_init();
	return result;
}

const char *phase_next_start_advice(void)
{
	return state_directory() ? "; heddle_set_for_next_start saves a change for the next start" : "";
}
