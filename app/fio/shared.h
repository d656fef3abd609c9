/*
 * The context and the controllers that the jobs of one process share. Each lives only while a job uses it,
 * so fio's first process holds none when it forks. Any thread; all of these may block. Those that
 * take a job wait for a peer or a pipe only until fio wants that job to end.
 */
#pragma once

#include "attachment.h"
#include "terminate.h"

struct namespace_size {
	uint32_t id;
	uint32_t block_size;
	uint64_t bytes;
	bool has_metadata;
};

int shared_context_get(struct heddle_context **context, struct error *error);
void shared_context_put(void);

/* The caller holds the context for as long as it holds the controller. */
int shared_controller_get(const struct thread_data *td, const struct attachment *attachment,
			  struct heddle_controller **controller, struct error *error);
void shared_controller_put(struct heddle_controller *controller);

/* heddle_queue_create(), on a controller that the caller holds. */
int shared_queue_create(const struct thread_data *td, struct heddle_controller *controller, uint32_t depth,
			struct heddle_queue **queue, struct error *error);

/*
 * Lists a controller's namespaces. The answer, or the failure, is kept for good: fio asks once for every
 * file of every job before it starts any.
 */
int shared_survey(const struct thread_data *td, const struct attachment *attachment,
		  const struct namespace_size **sizes, size_t *count, struct error *error);

/*
 * The calls of a configuration file, or NULL. They are kept for good, since it may be a pipe; jobs that are
 * forked inherit what fio's first process has read.
 */
const json_t *shared_config(const struct thread_data *td, const char *path, bool *is_first,
			    struct error *error);
