/* The line is built without jansson's allocations, so that a change is logged even when memory is short. */
#include "control/audit.h"

#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/log.h"
#include "util/secret.h"

/* The log's own lines are a little longer. */
#define LINE_SIZE 1900
#define USER_NAME_SIZE 64

struct line {
	char text[LINE_SIZE];
	size_t length; /* LINE_SIZE once something did not fit. */
};

static PRINTF_LIKE(2) void append(struct line *line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	line->length +=
		(size_t)vsnprintf(line->text + line->length, LINE_SIZE - line->length, format, arguments);
	va_end(arguments);
	line->length = MIN(line->length, LINE_SIZE);
}

static bool has_any(const char *name, const char *const parts[], size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (strcasestr(name, parts[i]))
			return true;
	}
	return false;
}

/* Some methods change what is not saved, such as a volume store. So all count that are not named as queries.
 */
static bool is_change(const struct call *call)
{
	static const char *const queries[] = { "_get_", "_check_", "_wait_" };

	return call->handler->effect != EFFECT_NONE ||
	       !has_any(call->method->name, queries, ARRAY_SIZE(queries));
}

/* Our own "psk" and "dhchap_key" name keys in the keyring. Ceph's settings and modules may hold real ones. */
static bool names_secret(const char *name)
{
	static const char *const parts[] = { "secret", "passw", "passphrase", "token" };
	char word[sizeof("key2") + 1] = "";

	/* Ceph ignores blanks around a name. */
	sscanf(name, "%5s", word);
	return strcasecmp(word, "key") == 0 || strcasecmp(word, "key2") == 0 ||
	       has_any(name, parts, ARRAY_SIZE(parts));
}

static void append_string(struct line *line, const char *text)
{
	append(line, "\"");
	for (; *text && line->length < LINE_SIZE; text++)
		append(line, *text == '"' || *text == '\\' ? "\\%c" : "%c", *text);
	append(line, "\"");
}

static void append_value(struct line *line, const json_t *value);

/* `params` describes the members, or is NULL. */
static void append_object(struct line *line, const json_t *object, const struct param *params)
{
	const char *separator = "";
	const char *name;
	json_t *member;

	append(line, "{");
	json_object_foreach((json_t *)object, name, member) {
		const struct param *param = schema_find_param(params, name);

		append(line, "%s", separator);
		append_string(line, secret_is_in(name) ? "(hidden)" : name);
		append(line, ": ");
		if (names_secret(name) || (param && param->is_secret))
			append_string(line, "(hidden)");
		else
			append_value(line, member);
		separator = ", ";
	}
	append(line, "}");
}

static void append_value(struct line *line, const json_t *value)
{
	const char *text = json_string_value(value);

	if (json_is_object(value)) {
		append_object(line, value, NULL);
	} else if (json_is_array(value)) {
		append(line, "[");
		for (size_t i = 0; i < json_array_size(value) && line->length < LINE_SIZE; i++) {
			append(line, "%s", i ? ", " : "");
			append_value(line, json_array_get(value, i));
		}
		append(line, "]");
	} else if (text) {
		append_string(line, secret_is_in(text) ? "(hidden)" : text);
	} else if (json_is_integer(value)) {
		append(line, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
	} else if (json_is_real(value)) {
		append(line, "%g", json_real_value(value));
	} else {
		append(line, "%s", json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
	}
}

/* Only the local file is read, since getpwuid() may wait for a directory server. NULL if it has no name. */
static const char *find_user_name(uid_t uid)
{
	static char name[USER_NAME_SIZE];
	static uid_t known = (uid_t)-1;
	FILE *file = uid == known ? NULL : fopen("/etc/passwd", "re");
	struct passwd entry;
	struct passwd *found;
	char strings[1024];

	if (file) {
		known = uid;
		name[0] = '\0';
		while (!name[0] && fgetpwent_r(file, &entry, strings, sizeof(strings), &found) == 0) {
			if (entry.pw_uid == uid)
				snprintf(name, sizeof(name), "%s", entry.pw_name);
		}
		fclose(file);
	}
	return uid == known && name[0] ? name : NULL;
}

static void append_caller(struct line *line, const struct rpc_caller *caller)
{
	char address[NVME_ADDRESS_TEXT_SIZE];

	if (caller->http_user) {
		append(line, "HTTP user %s at %s", caller->http_user,
		       nvme_address_format(&caller->address, address));
		return;
	}

	const char *name = find_user_name(caller->process.uid);

	append(line, "user %s (uid %u, pid %d)", name ? name : "without a name", caller->process.uid,
	       caller->process.pid);
}

void audit_call(const struct call *call, const struct rpc_caller *caller)
{
	struct line line = { 0 };
	/* The call that ends the log of changes is its last line, at a level that still shows. */
	enum log_level level = MIN(log_get_level(), (enum log_level)LOG_LEVEL_NOTICE);
	bool sets_level = strcmp(call->method->name, "log_set_level") == 0 ||
			  strcmp(call->method->name, "log_set_print_level") == 0;

	if (!is_change(call) || (level < LOG_LEVEL_NOTICE && !sets_level))
		return;
	append_caller(&line, caller);
	append(&line, ": %s ", call->method->name);
	append_object(&line, call->params, call->method->params);
	/* The name or the NSID that the target has chosen. */
	if (json_is_string(call->result) || json_is_integer(call->result)) {
		append(&line, " = ");
		append_value(&line, call->result);
	}
	log_write(level, "change by %s%s", line.text, line.length == LINE_SIZE ? "..." : "");
}
