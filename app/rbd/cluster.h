/* Registered clusters: connections with a name, which bdevs share. All on the control thread. */
#pragma once

#include "connection.h"

#define CLUSTER_UNKNOWN "cluster '%s' is not registered; bdev_rbd_get_clusters_info lists those that are"

/* It may still be connecting. */
struct connection *cluster_find(const char *name);

void cluster_register(struct heddle_call *call);
int cluster_check_unused(struct heddle_call *call, struct heddle_error *error);
void cluster_unregister(struct heddle_call *call);
void clusters_describe(struct heddle_call *call);

/* At exit. */
void clusters_stop(void);
