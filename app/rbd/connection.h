/* A session with a Ceph cluster: a registered cluster's, or one bdev's own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include <jansson.h>
#include <rados/librados.h>

#include "job.h"

struct connection {
	atomic_uint references;
	json_t *settings; /* The call's parameters, without the key. They never change. */
	const char *options_name;
	char *key;
	bool reads_default_file;

	pthread_mutex_t lock; /* Held while connecting. Only jobs take it. */
	bool has_tried;
	struct fault outcome;
	rados_t rados;

	/* Of a registered cluster, on the control thread. */
	struct connection *next;
	unsigned int disk_count;
};

/* From a call's parameters, among which `options_name` holds Ceph's options. Nothing is dialled yet. */
struct connection *connection_new(struct heddle_call *call, const char *options_name, struct fault *fault);

/* It blocks. The first call connects, and the others share its outcome. */
int connection_establish(struct connection *connection, struct fault *fault);

/* The last reference to an established connection blocks. It ignores NULL. */
void connection_release(void *object);

/* The value that one of Ceph's options must have for the data to be safe, or NULL. */
const char *connection_fixed_value(const char *option);
