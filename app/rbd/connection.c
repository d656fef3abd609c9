/* Turns a call's parameters into a connected librados handle. */
#include "connection.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct option {
	const char *name;
	const char *value;
};

/* Ceph's log would block its threads on a full pipe, and it quotes a key that it cannot decode. */
static const struct option defaults[] = {
	{ "log_to_stderr", "false" },
	{ "err_to_stderr", "false" },
	{ "client_mount_timeout", "5" },
	{ 0 },
};

static const struct option fixed[] = {
	/* What one gateway has acknowledged, every other must read. */
	{ "rbd_cache", "false" },
	{ "rbd_persistent_cache_mode", "disabled" },
	/* Otherwise submitting may wait, on a reactor. */
	{ "rbd_non_blocking_aio", "true" },
	/* A write that has timed out can still land, after a later one. */
	{ "rados_osd_op_timeout", "0" },
	{ 0 },
};

/* Ceph ignores blanks around a name, and takes a blank or a dash inside it for an underscore. */
static bool is_option(const char *spelling, const char *name)
{
	const char *blanks = " \t\n\r\f\v";

	for (spelling += strspn(spelling, blanks); *name; name++, spelling++) {
		if (*spelling != *name && !(*name == '_' && (*spelling == '-' || *spelling == ' ')))
			return false;
	}
	return !spelling[strspn(spelling, blanks)];
}

const char *connection_fixed_value(const char *option)
{
	const struct option *found = fixed;

	while (found->name && !is_option(option, found->name))
		found++;
	return found->value;
}

static const char *setting(const struct connection *connection, const char *name)
{
	return json_string_value(json_object_get(connection->settings, name));
}

static void wipe_key(struct connection *connection)
{
	if (connection->key)
		explicit_bzero(connection->key, strlen(connection->key));
	free(connection->key);
	connection->key = NULL;
}

static int take_key(struct connection *connection, const char *key, struct fault *fault)
{
	wipe_key(connection);
	connection->key = strdup(key);
	heddle_log(HEDDLE_LOG_WARNING,
		   "rbd: the key in %s is never saved; name a keyring file to outlast a restart",
		   connection->options_name);
	return connection->key ? 0 : fault_set(fault, -ENOMEM, "out of memory");
}

static int take_option(struct connection *connection, const char *name, const char *value,
		       struct fault *fault)
{
	json_t *options = json_object_get(connection->settings, connection->options_name);
	const char *needed = connection_fixed_value(name);

	if (!value)
		return fault_set(fault, -EINVAL, "%s: the value of '%s' must be a string",
				 connection->options_name, name);
	if (needed && strcmp(value, needed) != 0)
		return fault_set(fault, -EINVAL, "%s: %s must be %s for the data to be safe; leave it out",
				 connection->options_name, name, needed);
	if (is_option(name, "key"))
		return take_key(connection, value, fault);
	if (json_object_set_new(options, name, json_string(value)) < 0)
		return fault_set(fault, -ENOMEM, "out of memory");
	return 0;
}

/* Member by member, because jansson's parser drops bytes or aborts when memory runs out. */
static int read_options(struct connection *connection, struct heddle_call *call, struct fault *fault)
{
	const char *parameter = connection->options_name;
	const char *value;

	for (const char *next = heddle_call_next_member(call, parameter, NULL, &value); next;) {
		const char *name = next;

		if (take_option(connection, name, value, fault) < 0)
			return fault->code;
		next = heddle_call_next_member(call, parameter, name, &value);
		if (is_option(name, "key"))
			heddle_call_forget(call, parameter, name);
	}
	return 0;
}

static int read_settings(struct connection *connection, struct heddle_call *call, struct fault *fault)
{
	connection->settings = json_pack(
		"{s:s*, s:s*, s:s*, s:s*}", "user_id", heddle_call_string(call, "user_id"), "config_file",
		heddle_call_string(call, "config_file"), "key_file", heddle_call_string(call, "key_file"),
		"core_mask", heddle_call_string(call, "core_mask"));
	if (!connection->settings ||
	    (heddle_call_string(call, connection->options_name) &&
	     json_object_set_new(connection->settings, connection->options_name, json_object()) < 0))
		return fault_set(fault, -ENOMEM, "out of memory");
	return read_options(connection, call, fault);
}

struct connection *connection_new(struct heddle_call *call, const char *options_name, struct fault *fault)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection) {
		fault_set(fault, -ENOMEM, "out of memory");
		return NULL;
	}
	connection->references = 1;
	connection->options_name = options_name;
	connection->reads_default_file = true;
	pthread_mutex_init(&connection->lock, NULL);
	if (read_settings(connection, call, fault) == 0)
		return connection;
	connection_release(connection);
	return NULL;
}

void connection_release(void *object)
{
	struct connection *connection = object;

	if (!connection || --connection->references > 0)
		return;
	if (connection->rados)
		rados_shutdown(connection->rados);
	wipe_key(connection);
	json_decref(connection->settings);
	pthread_mutex_destroy(&connection->lock);
	free(connection);
}

/* "0,2-3]" */
static bool parse_core_list(const char *text, cpu_set_t *cores)
{
	char *end;

	do {
		unsigned long first = strtoul(text, &end, 10);
		unsigned long last = end > text && *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (end == text || first > last || last >= CPU_SETSIZE)
			return false;
		while (first <= last)
			CPU_SET(first++, cores);
		text = end + 1;
	} while (*end == ',');
	return strcmp(end, "]") == 0;
}

static bool parse_core_mask(const char *text, cpu_set_t *cores)
{
	if (strncasecmp(text, "0x", 2) == 0)
		text += 2;

	size_t length = strlen(text);

	for (size_t bit = 0; bit < 4 * length; bit++) {
		char digit[] = { text[length - 1 - bit / 4], '\0' };

		if (strtoul(digit, NULL, 16) >> bit % 4 & 1)
			CPU_SET(bit, cores);
	}
	return !text[strspn(text, "0123456789abcdefABCDEF")];
}

/* Ceph's threads inherit the cores of the one that connects. */
static int move_to_cores(const char *text, struct fault *fault)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	if (!(text[0] == '[' ? parse_core_list(text + 1, &cores) : parse_core_mask(text, &cores)) ||
	    sched_setaffinity(0, sizeof(cores), &cores) < 0)
		return fault_set(fault, -EINVAL,
				 "core_mask '%s' names no usable core; write it as 0xc or [2,3]", text);
	return 0;
}

/* The value stays out of the message, since it may be secret. */
static int set_option(rados_t rados, const char *name, const char *value, struct fault *fault)
{
	int result = rados_conf_set(rados, name, value);

	if (result == -ENOENT)
		return fault_set(fault, -EINVAL, "Ceph has no option '%s'", name);
	return result < 0 ? fault_set(fault, result, "Ceph refuses the value of option '%s'", name) : 0;
}

static int set_options(rados_t rados, const struct option *option, struct fault *fault)
{
	for (; option->name; option++) {
		if (set_option(rados, option->name, option->value, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int configure(struct connection *connection, struct fault *fault)
{
	const char *file = setting(connection, "config_file");
	const char *keyring = setting(connection, "key_file");
	rados_t rados = connection->rados;
	/* Until it has read a file, Ceph acts on no option of its log. */
	int result = rados_conf_read_file(rados, file || connection->reads_default_file ? file : "/dev/null");
	const char *name;
	json_t *value;

	if (file && result < 0)
		return fault_set(fault, result, "cannot read config_file %s: %s", file, strerror(-result));
	if (keyring && access(keyring, R_OK) < 0)
		return fault_set(fault, -errno, "cannot read key_file %s: %s", keyring, strerror(errno));
	if (set_options(rados, defaults, fault) < 0)
		return fault->code;
	json_object_foreach(json_object_get(connection->settings, connection->options_name), name, value) {
		if (set_option(rados, name, json_string_value(value), fault) < 0)
			return fault->code;
	}
	if ((keyring && set_option(rados, "keyring", keyring, fault) < 0) ||
	    (connection->key && set_option(rados, "key", connection->key, fault) < 0))
		return fault->code;
	return set_options(rados, fixed, fault);
}

static const char *advice(int code)
{
	switch (code) {
	case -EACCES:
	case -EPERM:
		return "the monitors refuse the user or its key; compare with `ceph auth get`";
	case -ENOENT:
		return "no key for the user, or no monitor, is configured; name a keyring file and mon_host";
	case -EINVAL:
	case -EIO:
		return "the key or mon_host is malformed; correct it";
	default:
		return "check the monitors' addresses, the network and `ceph status`";
	}
}

static int dial(struct connection *connection, struct fault *fault)
{
	const char *cores = setting(connection, "core_mask");
	const char *user = setting(connection, "user_id");

	if (cores && move_to_cores(cores, fault) < 0)
		return fault->code;

	int result = rados_create(&connection->rados, user);

	if (result < 0)
		return fault_set(fault, result, "cannot start librados: %s", strerror(-result));
	if (configure(connection, fault) < 0)
		return fault->code;
	result = rados_connect(connection->rados);
	if (result < 0)
		return fault_set(fault, result, "cannot connect as client.%s (%s): %s", user ? user : "admin",
				 strerror(-result), advice(result));
	return 0;
}

int connection_establish(struct connection *connection, struct fault *fault)
{
	pthread_mutex_lock(&connection->lock);
	if (!connection->has_tried)
		dial(connection, &connection->outcome);
	connection->has_tried = true;
	wipe_key(connection);
	pthread_mutex_unlock(&connection->lock);
	*fault = connection->outcome;
	return fault->code;
}
