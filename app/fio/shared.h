/*
 * The context and the controllers that the jobs of one process share. Each lives only while a job uses it,
 * so fio's first process holds none when it forks. Any thread; all of these may block.
 */
#pragma once

#include "attachment.h"

struct namespace_size {
	uint32_t id;
	uint64_t bytes;
};

int shared_context_get(struct heddle_context **context, struct error *error);
void shared_context_put(void);

/* The caller holds the context for as long as it holds the controller. */
int shared_controller_get(const struct attachment *attachment, struct heddle_controller **controller,
			  struct error *error);
void shared_controller_put(struct heddle_controller *controller);

/*
 * Lists a controller's namespaces. The answer, or the failure, is kept for good: fio asks once for every
 * file of every job before it starts any.
 */
int shared_survey(const struct attachment *attachment, const struct namespace_size **sizes, size_t *count,
		  struct error *error);

/*
 * The calls of a configuration file, or NULL. They are kept for good, since it may be a pipe; jobs that are
 * forked inherit what fio's first process has read.
 */
const json_t *shared_config(const char *path, struct error *error);
