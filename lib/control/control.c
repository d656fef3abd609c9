/*
 * The daemon's start and stop: the start-up settings, the target, the saved state or the configuration file,
 * the ports, and the way back. Clients' requests wait while the configuration is incomplete.
 */
#include "control/control.h"

#include <stdlib.h>
#include <string.h>

#include "bdev/bdev.h"
#include "bdev/module/nvme.h"
#include "control/call.h"
#include "control/loader.h"
#include "control/methods/methods.h"
#include "control/metrics.h"
#include "control/module.h"
#include "control/phase.h"
#include "control/restore.h"
#include "control/state.h"
#include "reactor/runtime.h"
#include "schema/json_memory.h"
#include "util/log.h"

enum daemon_state {
	DAEMON_LOADING_SETTINGS,
	DAEMON_WAITING, /* For framework_start_init. */
	DAEMON_LOADING,
	DAEMON_SERVING,
	DAEMON_STOPPING,
};

/* A request, or a call of framework_wait_init, that waits for the daemon's next state. */
struct waiter {
	struct list link;
	struct rpc_request *request;
	const char *method;
	const json_t *params;
	struct call *call;
};

static struct {
	struct control_options options;
	struct rpc_server *server;
	enum daemon_state state;
	bool is_seeding;
	bool is_saving_seed;
	bool has_target;
	struct list waiters;
	struct task idle;
	struct error failure;
	done_fn *ended;
	void *context;
} control = { .waiters = LIST_INITIALIZER(control.waiters) };

enum method_phase control_phase(void)
{
	return control.state <= DAEMON_WAITING ? PHASE_STARTUP : PHASE_RUNTIME;
}

bool control_allows(const struct method *method)
{
	const char *list = control.options.allowed_methods;
	size_t length = strlen(method->name);

	for (const char *name = list; name; name = strchr(name, ',')) {
		name += strspn(name, ", ");
		if (strcspn(name, ", ") == length && strncmp(name, method->name, length) == 0)
			return true;
	}
	return !list;
}

int control_check_pci(const char *address, struct error *error)
{
	const struct pci_filter *filter = &control.options.pci;
	bool is_listed = false;

	for (size_t i = 0; i < filter->count; i++)
		is_listed |= strcmp(filter->listed[i], address) == 0;
	if (is_listed == filter->allows_only_listed)
		return 0;
	return error_set(error, -EPERM, "nvmf_tgt's %s keeps it from PCI device %s; start it without that",
			 is_listed	 ? "--pci-blocked"
			 : filter->count ? "--pci-allowed"
					 : "--no-pci",
			 address);
}

/* Requests */

static bool add_waiter(struct waiter wanted)
{
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (!waiter)
		return false;
	*waiter = wanted;
	list_append(&control.waiters, &waiter->link);
	return true;
}

int control_wait_init(struct call *call)
{
	if (control.state == DAEMON_SERVING)
		return 0;
	if (add_waiter((struct waiter){ .call = call }))
		return CALL_ASYNC;
	return error_set_errno(&call->error, -ENOMEM, "cannot wait");
}

static void reply(struct call *call, int result)
{
	if (result == 0 && call->lacks_result) {
		rpc_reply_error(call->origin, -ENOMEM,
				"Cannot allocate memory for the answer; the call was carried out");
		return;
	}
	if (result == 0) {
		rpc_reply(call->origin, call->result ? json_incref(call->result) : json_true());
		return;
	}

	int code = call_format_error(call);

	log_info("%s failed: %s", call->method->name, call->error.message);
	rpc_reply_error(call->origin, code, call->error.message);
}

/* Returns the code of the refusal, or 0. */
static int check_callable(const struct registration *found, struct error *error)
{
	if (!found || !control_allows(found->method)) {
		if (found)
			error_format(error, 0, "--rpcs-allowed does not name '%s'", found->method->name);
		error_prefix(error, "Method not found");
		return RPC_METHOD_NOT_FOUND;
	}
	if (control.state == DAEMON_STOPPING && control.failure.code)
		return error_set(error, -ESHUTDOWN, "the target cannot start: %s", control.failure.message);
	if (control.state == DAEMON_STOPPING)
		return error_set(error, -ESHUTDOWN, "the target is stopping");
	if (method_allows(found->method, control_phase()))
		return 0;
	if (control_phase() == PHASE_STARTUP)
		return error_set(error, RPC_INVALID_STATE,
				 "Method may only be called after framework is initialized: call "
				 "framework_start_init before %s",
				 found->method->name);
	return error_set(error, RPC_INVALID_STATE,
			 "Method may only be called before framework is initialized: start nvmf_tgt with "
			 "--wait-for-rpc, or put %s in its -c file%s",
			 found->method->name,
			 found->handler->effect == EFFECT_SET ? next_start_advice() : "");
}

static void dispatch(struct rpc_request *request, const char *method, const json_t *params)
{
	struct error error;

	if (control.state == DAEMON_LOADING_SETTINGS || control.state == DAEMON_LOADING) {
		if (!add_waiter((struct waiter){ .request = request, .method = method, .params = params }))
			rpc_reply(request, NULL);
		return;
	}

	const struct registration *found = registry_find(method, &error);
	int code = check_callable(found, &error);

	if (code) {
		rpc_reply_error(request, code, error.message);
		return;
	}

	struct call *call = call_new(found, reply, request);

	if (call)
		call_start(call, params);
	else
		rpc_reply(request, NULL);
}

/* No call waits for the start while the settings load, so each that is found here has its answer. */
static void set_state(enum daemon_state state)
{
	struct list waiters;
	struct error error = control.failure;

	if (!error.code)
		error_format(&error, -ESHUTDOWN, "the target is stopping");
	control.state = state;
	if (state != DAEMON_STOPPING && control.options.ready)
		control.options.ready();
	list_init(&waiters);
	list_append_all(&waiters, &control.waiters);
	for (struct waiter *waiter; (waiter = list_pop(&waiters, struct waiter, link)); free(waiter)) {
		if (waiter->call)
			call_done(waiter->call, state == DAEMON_SERVING ? NULL : &error);
		else
			dispatch(waiter->request, waiter->method, waiter->params);
	}
}

/* Stopping */

static void bdevs_deleted(void *unused, const struct error *error)
{
	control.ended(control.context, control.failure.code ? &control.failure : NULL);
}

static void target_stopped(void *unused, const struct error *error)
{
	bdev_delete_all(bdevs_deleted, NULL);
	bdev_nvme_detach_all();
}

static void tear_down(struct task *task)
{
	if (control.has_target)
		target_stop(target_stopped, NULL);
	else
		target_stopped(NULL, NULL);
}

void control_stop(void)
{
	if (control.state == DAEMON_STOPPING)
		return;
	metrics_close();
	loader_stop();
	restore_stop();
	set_state(DAEMON_STOPPING);
	bdev_expedite_all();
	control.idle.run = tear_down;
	if (!control.is_saving_seed)
		calls_drain(&control.idle);
}

/* Returns whether the start goes on. */
static bool continue_startup(const struct error *error)
{
	if (error && control.state != DAEMON_STOPPING) {
		control.failure = *error;
		control_stop();
	}
	return control.state != DAEMON_STOPPING;
}

/* Starting */

static void open_ports(void)
{
	struct error error;

	if (control.options.check_only) {
		control_stop();
	} else if (continue_startup(metrics_serve(&error) < 0 || target_open_ports(&error) < 0 ? &error
											       : NULL)) {
		log_notice("ready");
		set_state(DAEMON_SERVING);
	}
}

static void seed_saved(void *unused, const struct error *error)
{
	control.is_saving_seed = false;
	if (control.state == DAEMON_STOPPING)
		calls_drain(&control.idle);
	else if (continue_startup(error))
		restore_start(open_ports);
}

/* In one piece, since a start that ends half way must leave the directory empty. */
static void save_seed(void)
{
	json_t *seed = json_object();
	struct error error;
	int result = seed ? 0 : -1;

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage)
			result |= object->entry ? json_object_set(seed, object->key, object->entry) : 0;
	}
	state_start_saving();
	control.is_saving_seed = true;
	if (result < 0) {
		error_format_errno(&error, -ENOMEM, "cannot save the state");
		seed_saved(NULL, &error);
	} else {
		state_save(seed, seed_saved, NULL);
	}
	json_decref(seed);
}

static void config_loaded(void *unused, const struct error *error)
{
	if (!continue_startup(error))
		return;
	loader_close();
	if (control.is_seeding)
		save_seed();
	else
		restore_start(open_ports);
}

void control_begin_init(void)
{
	struct target_options options = settings_for_target();
	struct error error;

	control.state = DAEMON_LOADING;
	control.has_target = target_start(&options, &error) == 0;
	if (continue_startup(control.has_target ? NULL : &error))
		loader_run(PHASE_RUNTIME, config_loaded);
}

static void settings_loaded(void *unused, const struct error *error)
{
	if (!continue_startup(error))
		return;
	if (!control.options.wait_for_rpc) {
		control_begin_init();
		return;
	}
	log_notice("waiting for framework_start_init");
	set_state(DAEMON_WAITING);
}

void control_start(done_fn *ended, void *context)
{
	struct error error;
	int result =
		control.server ? rpc_server_serve(control.server, runtime_control(), dispatch, &error) : 0;

	control.ended = ended;
	control.context = context;
	if (continue_startup(result < 0 ? &error : NULL))
		loader_run(PHASE_STARTUP, settings_loaded);
}

static int open_configuration(const struct control_options *options, struct error *error)
{
	const char *directory = options->state_directory;
	const json_t *entries = NULL;

	if (directory && state_open(directory, &entries, error) < 0)
		return error->code;
	control.is_seeding = directory && !entries && options->config;
	if (!control.is_seeding)
		state_start_saving();
	if (entries) {
		log_notice("using the state in %s%s%s%s", directory, options->config ? "; " : "",
			   options->config ? options->config : "",
			   options->config ? " is not read, since -c seeds an empty state directory only"
					   : "");
		if (restore_load(entries, directory, error) < 0)
			return error->code;
		/* Not without a journal, which may only have been moved away for its repair. */
		namespaces_sweep_reservations();
		return 0;
	}
	if (directory)
		log_notice("state directory %s is empty; %s%s", directory,
			   options->config ? "seeding it from " : "starting with nothing",
			   options->config ? options->config : "");
	else if (options->config && !options->check_only)
		log_notice("using the configuration in %s; changes are not saved", options->config);
	return options->config ? loader_open(options->config, options->ignore_config_errors, error) : 0;
}

static int load_modules(const struct control_options *options, struct error *error)
{
	for (size_t i = 0; i < CONTROL_MAX_MODULES && options->modules[i]; i++) {
		if (modules_load(options->modules[i], error) < 0)
			return error->code;
	}
	return 0;
}

int control_open(const struct control_options *options, struct error *error)
{
	control.options = *options;
	json_memory_watch();
	dependencies_init();
	restore_init();
	if (options->check_only)
		calls_set_dry_run();
	if (methods_register(error) < 0 || load_modules(options, error) < 0 ||
	    (options->socket && rpc_server_open(options->socket, &control.server, error) < 0) ||
	    (options->metrics && metrics_open(options->metrics, error) < 0) ||
	    subsystems_add_discovery(error) < 0)
		return error->code;
	return open_configuration(options, error);
}

void control_close(void)
{
	if (control.server)
		rpc_server_close(control.server);
	control.server = NULL;
	metrics_close();
	loader_close();
	objects_clear();
	state_close();
	registry_clear();
	modules_stop();
}
