/* The methods on clusters. */
#include "cluster.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct connection *clusters;

static const char *name_of(const struct connection *cluster)
{
	return json_string_value(json_object_get(cluster->settings, "cluster_name"));
}

/* The link that leads to it, or the last one. */
static struct connection **link_to(const char *name)
{
	struct connection **link = &clusters;

	while (*link && strcmp(name_of(*link), name) != 0)
		link = &(*link)->next;
	return link;
}

struct connection *cluster_find(const char *name)
{
	return *link_to(name);
}

static void refuse(struct heddle_call *call, const struct fault *fault)
{
	heddle_call_fail(call, fault->code, "cluster '%s': %s", heddle_call_string(call, "name"),
			 fault->message);
}

static int establish(struct job *job, struct fault *fault)
{
	return connection_establish(job->object, fault);
}

static void established(struct job *job, const struct fault *fault)
{
	struct connection *cluster = job->object;

	if (fault) {
		*link_to(name_of(cluster)) = cluster->next;
		refuse(job->call, fault);
		return;
	}
	cluster->references++;
	heddle_call_reply_string(job->call, name_of(cluster));
}

static void release(struct job *job)
{
	connection_release(job->object);
}

void cluster_register(struct heddle_call *call)
{
	static const struct job_type registration = { establish, established, release };
	const char *name = heddle_call_string(call, "name");
	struct fault fault;
	struct connection *cluster = connection_new(call, "config_param", &fault);

	if (!cluster) {
		refuse(call, &fault);
		return;
	}
	if (json_object_set_new(cluster->settings, "cluster_name", json_string(name)) < 0) {
		connection_release(cluster);
		heddle_call_fail(call, -ENOMEM, "cluster '%s': out of memory", name);
		return;
	}

	char *subject = json_dumps(cluster->settings, 0);

	/* Listed at once, so that bdevs that are restored along with it wait for it. */
	*link_to(name) = cluster;
	job_start((struct job){ .type = &registration, .object = cluster, .call = call }, subject);
	free(subject);
}

int cluster_check_unused(struct heddle_call *call, struct heddle_error *error)
{
	const struct connection *cluster = cluster_find(heddle_call_string(call, "name"));

	if (!cluster || cluster->disk_count == 0)
		return 0;
	snprintf(error->message, sizeof(error->message), "cluster '%s' is in use; delete its bdevs first",
		 name_of(cluster));
	return -EBUSY;
}

static int run_nothing(struct job *job, struct fault *fault)
{
	return 0;
}

static void acknowledge(struct job *job, const struct fault *fault)
{
	heddle_call_reply(job->call, "true");
}

void cluster_unregister(struct heddle_call *call)
{
	static const struct job_type release_type = { run_nothing, acknowledge, release };
	struct connection **link = link_to(heddle_call_string(call, "name"));
	struct connection *cluster = *link;

	if (cluster)
		*link = cluster->next;
	job_start((struct job){ .type = &release_type, .object = cluster, .call = call }, NULL);
}

static json_t *list_clusters(void)
{
	json_t *list = json_array();

	for (const struct connection *cluster = clusters; cluster; cluster = cluster->next)
		json_array_append(list, cluster->settings);
	return list;
}

void clusters_describe(struct heddle_call *call)
{
	const char *name = heddle_call_string(call, "name");
	const struct connection *named = name ? cluster_find(name) : NULL;

	if (name && !named) {
		heddle_call_fail(call, -ENOENT, CLUSTER_UNKNOWN, name);
		return;
	}

	json_t *result = named ? json_incref(named->settings) : list_clusters();
	char *text = json_dumps(result, 0);

	if (text)
		heddle_call_reply(call, text);
	else
		heddle_call_fail(call, -ENOMEM, "cannot describe the clusters: out of memory");
	free(text);
	json_decref(result);
}

void clusters_stop(void)
{
	while (clusters) {
		struct connection *cluster = clusters;

		clusters = cluster->next;
		job_run_briefly(connection_release, cluster);
	}
}
