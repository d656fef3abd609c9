/* Blocking JSON-RPC calls to the daemon. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include <jansson.h>

#include "util/error.h"

#define CLIENT_DEFAULT_TIMEOUT 60 /* In seconds. */
#define CLIENT_METHOD_NOT_FOUND (-32601)

struct client {
	const char *socket; /* NULL to look for the target at the usual places. */
	double timeout;	    /* Seconds. */
	unsigned int retries;
	bool is_dry_run;

	FILE *stream; /* Reads from `fd`. NULL until the first call. */
	int fd;
	json_int_t last_id;
};

/*
 * Takes over `params`, an object; NULL stands for a failed allocation. *result, if asked for, is a new
 * reference. In a dry run the request is printed, and *result is NULL. A refusal sets error->code to
 * JSON-RPC's.
 */
int client_call(struct client *client, const char *method, json_t *params, json_t **result,
		struct error *error);

/* For commands that act on the answer: it returns NULL on failure, and fails in a dry run. */
json_t *client_query(struct client *client, const char *method, json_t *params, struct error *error);

/*
 * The same for a method without parameters that returns an array. The array is empty if the target lacks the
 * method: an older target has no pools or arrays, and --rpcs-allowed may hide them.
 */
json_t *client_list_if_offered(struct client *client, const char *method, struct error *error);

void client_close(struct client *client);

/* Who runs this program: the user behind sudo, or else the effective one. */
uid_t client_user(void);
