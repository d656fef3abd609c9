/*
 * The daemon's start and stop: the start-up settings, the target, the saved state or the configuration file,
 * the ports, and the teardown. Clients' requests wait while the configuration is incomplete.
 */
#include "control/control.h"

#include "bdev/bdev.h"
#include "control/dispatch.h"
#include "control/http_port.h"
#include "control/late_flush.h"
#include "control/loader.h"
#include "control/methods/examine.h"
#include "control/methods/methods.h"
#include "control/methods/notify.h"
#include "control/methods/pools.h"
#include "control/methods/reservation_files.h"
#include "control/methods/scheduler.h"
#include "control/methods/setting.h"
#include "control/methods/subsystem.h"
#include "control/metrics.h"
#include "control/module.h"
#include "control/module_api/load.h"
#include "control/object.h"
#include "control/phase.h"
#include "control/restore.h"
#include "control/state.h"
#include "control/upgrade/successor.h"
#include "control/upgrade/upgrade.h"
#include "nvmf/target.h"
#include "reactor/runtime.h"
#include "schema/json_memory.h"
#include "util/log.h"

static struct {
	struct control_options options;
	struct rpc_server *server;
	bool is_seeding;
	bool is_saving_seed;
	bool has_target;
	struct task idle;
	done_fn *ended;
	void *context;
} control;

static void set_state(enum daemon_state state)
{
	if (state != DAEMON_STOPPING && control.options.ready)
		control.options.ready();
	phase_set_state(state);
	dispatch_resume();
}

/* Stopping */

static void pools_stopped(void *unused, const struct error *error)
{
	control.ended(control.context, phase_failure());
}

static void bdevs_deleted(void *unused, const struct error *error)
{
	struct error failure;

	if (upgrade_hand_over(&failure) < 0)
		phase_set_failure(&failure);
	bdev_pools_stop(pools_stopped, NULL);
}

static void target_stopped(void *unused, const struct error *error)
{
	late_flush_cancel();
	bdev_delete_all(bdevs_deleted, NULL);
	module_for_each(module) {
		if (module->shut_down)
			module->shut_down();
	}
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
	if (phase_state() == DAEMON_STOPPING)
		return;
	if (successor_is_taking_over())
		successor_refuse(phase_failure() ? phase_failure()
						 : &(struct error){ -EINTR, "it was told to stop" });
	metrics_close();
	loader_stop();
	restore_stop();
	set_state(DAEMON_STOPPING);
	bdev_expedite_all();
	late_flush_schedule();
	control.idle.run = tear_down;
	if (!control.is_saving_seed)
		calls_drain(&control.idle);
}

/* Returns whether the start goes on. */
static bool continue_startup(const struct error *error)
{
	if (error && phase_state() != DAEMON_STOPPING) {
		phase_set_failure(error);
		control_stop();
	}
	return phase_state() != DAEMON_STOPPING;
}

/* Starting */

static bool take_over(void)
{
	struct error error;

	if (!continue_startup(successor_adopt(&error) < 0 ? &error : NULL))
		return false;
	control.options.took_over();
	successor_finish();
	if (control.server)
		rpc_server_pause(control.server, false);
	upgrade_note_end();
	return true;
}

static void open_ports(void)
{
	struct error error;

	if (control.options.check_only) {
		control_stop();
	} else if (continue_startup(metrics_serve(&error) < 0 || target_open_ports(&error) < 0 ? &error
											       : NULL) &&
		   (!successor_is_taking_over() || take_over())) {
		log_notice("ready");
		set_state(DAEMON_SERVING);
	}
}

static void seed_saved(void *unused, const struct error *error)
{
	control.is_saving_seed = false;
	if (phase_state() == DAEMON_STOPPING)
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

static void start_init(void)
{
	struct bdev_pool_options pools = pools_saved();
	struct target_options options = settings_for_target();
	struct error error;

	phase_set_state(DAEMON_LOADING);
	scheduler_apply_saved();
	control.has_target = bdev_pools_start(&pools, &error) == 0 && target_start(&options, &error) == 0;
	if (continue_startup(control.has_target ? NULL : &error))
		loader_run(PHASE_RUNTIME, config_loaded);
}

static void settings_loaded(void *unused, const struct error *error)
{
	if (!continue_startup(error))
		return;
	if (!control.options.wait_for_rpc || successor_is_taking_over()) {
		start_init();
		return;
	}
	log_notice("waiting for framework_start_init");
	set_state(DAEMON_WAITING);
}

static int open_configuration(const struct control_options *options, struct error *error)
{
	const char *directory = options->state_directory;
	const json_t *entries = NULL;

	if (directory && state_open(directory, &entries, error) < 0)
		return error->code;
	if (successor_is_taking_over()) {
		state_start_saving();
		return restore_load(entries ? entries : successor_entries(), directory ? directory : "",
				    error);
	}
	control.is_seeding = directory && !entries && options->config;
	if (!control.is_seeding)
		state_start_saving();
	if (entries) {
		log_notice("using the state in %s%s%s%s", directory, options->config ? "; " : "",
			   options->config ? options->config : "",
			   options->config ? " is not read, since -c applies only to an empty state "
					     "directory; heddlectl apply brings it into effect"
					   : "");
		if (restore_load(entries, directory, error) < 0)
			return error->code;
		/* An empty directory keeps them, since its journal may only have been moved away for a
		 * repair. */
		reservation_files_sweep();
		return 0;
	}
	if (directory)
		log_notice("state directory %s is empty; %s%s", directory,
			   options->config ? "seeding it from " : "starting with nothing",
			   options->config ? options->config : "");
	else if (options->config && !options->check_only)
		log_notice("using the configuration in %s; changes are not saved", options->config);
	else if (!options->check_only)
		log_notice("nothing is saved without --state-dir");
	return options->config ? loader_open(options->config, options->ignore_config_errors, error) : 0;
}

/* What a host has written on its disk is the host's, whatever it looks like. */
static bool may_examine(const struct bdev *bdev)
{
	dependency_for_each_on_bdev(dependency, bdev) {
		if (dependency->object->handler->kind->stage != STAGE_BDEV_SETTING)
			return false;
	}
	return !calls_are_dry_run() && !loader_will_use(bdev) && examine_is_wanted(bdev);
}

static int register_modules(const struct control_options *options, struct error *error)
{
	bdev_set_examine_filter(may_examine);
	for (struct module *const *module = options->builtin_modules; *module; module++) {
		if (module_register(*module, error) < 0)
			return error->code;
	}
	for (size_t i = 0; i < CONTROL_MAX_MODULES && options->modules[i]; i++) {
		if (modules_load(options->modules[i], error) < 0)
			return error->code;
	}
	return 0;
}

static int open_sockets_and_state(const struct control_options *options, struct error *error)
{
	if ((options->socket && rpc_server_open(options->socket, &control.server, error) < 0) ||
	    (options->metrics && metrics_open(options->metrics, error) < 0) ||
	    http_port_open(options, error) < 0)
		return error->code;
	return open_configuration(options, error);
}

static void close_rpc_sockets(void)
{
	if (control.server)
		rpc_server_close(control.server);
	control.server = NULL;
	http_port_close();
}

const char *control_socket(void)
{
	return control.options.socket;
}

int control_open(const struct control_options *options, struct error *error)
{
	control.options = *options;
	phase_init(&control.options, start_init);
	json_memory_watch();
	dependencies_init();
	notify_init();
	restore_init();
	upgrade_init(&control.options, &control.server, control_stop, close_rpc_sockets);
	if (options->check_only)
		calls_set_dry_run();
	if (methods_register(error) < 0 || register_modules(options, error) < 0 ||
	    subsystems_add_discovery(error) < 0)
		return error->code;
	if (successor_is_taking_over() && http_port_check(options, error) < 0)
		return error->code;
	return successor_is_taking_over() ? successor_check_configuration(error)
					  : open_sockets_and_state(options, error);
}

static void start_serving(void)
{
	struct error error;
	int result = 0;

	if (successor_is_taking_over() && (result = successor_receive_state(&error)) == 0)
		result = open_sockets_and_state(&control.options, &error);
	if (result == 0 && control.server)
		result = rpc_server_serve(control.server, runtime_control(), dispatch_request, &error);
	if (result == 0)
		result = http_port_serve(dispatch_request, &error);
	if (continue_startup(result < 0 ? &error : NULL))
		loader_run(PHASE_STARTUP, settings_loaded);
}

void control_start(done_fn *ended, void *context)
{
	control.ended = ended;
	control.context = context;
	if (successor_is_taking_over())
		successor_open_early(start_serving);
	else
		start_serving();
}

void control_close(void)
{
	close_rpc_sockets();
	metrics_close();
	loader_close();
	objects_clear();
	state_close();
	registry_clear();
	modules_unregister();
	modules_unload();
}
