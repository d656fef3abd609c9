/* A controller: one subsystem, with its paths, namespaces and queues. All under the context's lock. */
#pragma once

#include "host/context.h"
#include "host/namespace.h"
#include "host/path.h"

struct heddle_controller {
	struct list link;
	struct heddle_context *context;
	struct list paths;	/* In the order of adding. */
	struct list namespaces; /* By ID, removed ones too. */
	struct list queues;
	uint32_t queue_count;
	uint32_t paths_added;
	atomic_uint policy; /* enum heddle_policy. The I/O path reads it. */

	struct host_settings settings; /* The first path's, for others that bring none. */
	struct uuid host_id;
	struct heddle_controller_info info;
	bool connected; /* Its first path has been live. */
	bool lost;
	heddle_event_fn *on_event;
	void *event_user;
	struct host_event lost_event;

	struct host_operation *reset;
	bool reset_succeeded;
	struct error reset_error;

	struct host_operation *keys_change;
	struct dhchap_settings new_keys;
	struct error keys_error;

	atomic_bool closing;
	struct host_work free_work; /* Frees it, after every other notice that names it. */
	heddle_done_fn *on_closed;
	void *closed_user;
	struct heddle_error shutdown_error; /* For on_closed, if an SSD did not finish its shutdown. */
};

/* Services the paths that are due. Returns when that is next needed. It may unlink the controller. */
uint64_t host_controller_service(struct heddle_controller *controller);
uint64_t host_controller_due(const struct heddle_controller *controller);
void host_controller_close(struct heddle_controller *controller);
uint32_t host_controller_max_queues(const struct heddle_controller *controller);

/* Why I/O finds no path. Returns the code. */
int host_controller_no_path_error(const struct heddle_controller *controller, struct error *error);

/* heddle_connect(), with the settings made already. */
int host_connect(struct heddle_context *context, const struct host_settings *settings,
		 const struct heddle_connect_options *options, struct heddle_controller **controller,
		 struct heddle_error *error);

/* heddle_controller_admin(), for any command. Without the lock. */
int host_admin_call(struct heddle_controller *controller, struct nvme_command command, struct iovec data,
		    struct heddle_completion *completion, struct heddle_error *error);
