/*
 * The application's handle for a subsystem. It owns the paths and the queues, joins the two, and runs the
 * operations that involve every path. Under the lock, except where a comment says otherwise.
 */
#pragma once

#include "host/multipath/fence_table.h"
#include "host/multipath/queue.h"

struct heddle_controller {
	struct list link; /* The context's. host_controller_service() unlinks it at the end. */
	struct host_subsystem subsystem;
	struct host_path_owner path_owner;
	struct host_fence_table *fences;
	struct host_settings settings; /* The first path's. A path that is added without options gets them. */
	struct list queues;
	uint32_t queue_count;
	bool is_lost;
	struct host_event lost_event;

	struct {
		struct host_operation *operation; /* NULL unless one is under way. */
		bool succeeded;			  /* On some path. */
		struct error error;
	} reset;

	struct {
		struct host_operation *operation; /* NULL unless one is under way. */
		struct dhchap_settings keys;
		struct error error;
	} key_change;

	struct {
		bool has_begun;
		struct host_work free_work; /* Runs after all other work that names the controller. */
		heddle_done_fn *done;
		void *user;
		struct heddle_error error; /* If an SSD did not finish its shutdown. */
	} close;
};

static inline struct heddle_controller *host_controller_of(const struct host_subsystem *subsystem)
{
	return container_of(subsystem, struct heddle_controller, subsystem);
}

/* Without the lock. NULL if memory is short. Its creator frees it only if it never had a path. */
struct heddle_controller *host_controller_create(struct host_loop *loop, struct host_memory *memory,
						 struct host_fence_table *fences,
						 const struct host_settings *settings,
						 const struct heddle_connect_options *options);
void host_controller_free(struct heddle_controller *controller);

/* Takes a path that was created for `path_owner`. After a failure the caller still has it. */
int host_controller_add_path(struct heddle_controller *controller, struct host_path *path,
			     struct error *error);

/* After a failure the queue must be detached too. Detaching gives up the application's reference. */
int host_controller_attach_queue(struct heddle_controller *controller, struct heddle_queue *queue,
				 struct error *error);
void host_controller_detach_queue(struct heddle_controller *controller, struct heddle_queue *queue);

/* If one of these two returns 0, `done` follows on the service thread. */
int host_controller_reset(struct heddle_controller *controller, heddle_done_fn *done, void *user,
			  struct error *error);
int host_controller_set_keys(struct heddle_controller *controller, const char *host_key,
			     const char *controller_key, heddle_done_fn *done, void *user,
			     struct error *error);

/* Removes every path. The service thread then frees the controller, and calls `close.done`. */
void host_controller_close(struct heddle_controller *controller);

/* Services the paths that are due. Returns when that is next needed. */
uint64_t host_controller_service(struct heddle_controller *controller);
