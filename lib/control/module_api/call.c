/* Calls of a module's methods. A struct heddle_call is a struct call, whose context holds JSON texts. */
#include "control/module_api/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/identity.h"
#include "control/methods/params.h"
#include "control/module_api/bdev.h"
#include "control/owner.h"
#include "schema/json_memory.h"

#define BASE_PARAM "base_bdev_name"

static const struct module_method *method_of(const struct handler *handler)
{
	return handler->context;
}

static const struct module_kind *kind_of(const struct call *call)
{
	return container_of(call->handler->kind, struct module_kind, kind);
}

static bool creates_bdev(const struct call *call)
{
	return call->handler->effect == EFFECT_CREATE && !kind_of(call)->noun;
}

static void drop_texts(struct call *call)
{
	json_decref(call->context);
	call->context = NULL;
}

static void drop_secrets(const struct module_method *method, json_t *params)
{
	for (unsigned int i = 0; method->descriptor->params[i].name; i++) {
		if (method->secrets >> i & 1)
			json_object_del(params, method->descriptor->params[i].name);
	}
}

/* A module may give its errno with either sign. */
static int failure_of(int code)
{
	if (code == 0)
		return -EIO;
	return code < 0 ? code : -code;
}

/* To the module */

static const json_t *bases(const json_t *params)
{
	return json_object_get(params, BASE_PARAM);
}

static int make_key(struct call *call)
{
	const char *noun = kind_of(call)->noun;
	const char *name = param_string(call->params, "name");

	if (param_string(call->params, BASE_PARAM))
		param_resolve_bdev(call->params, BASE_PARAM);
	if (noun)
		return call_set_key(call, "%s %s\t%s", method_of(call->handler)->module_name, noun,
				    name ? name : "");
	return name ? bdev_kind_make_key(call) : call_set_key(call, BDEV_KEY);
}

static void merge_into_creation(struct call *call)
{
	const struct module_method *creator = method_of(object_find(call->key)->handler);

	params_for_each(param, creator->descriptor->params) {
		json_t *value = json_object_get(call->params, param->name);

		if (value)
			json_object_set(call->saved, param->name, value);
	}
	drop_secrets(creator, call->saved);
}

static int check(struct call *call)
{
	const struct heddle_method *declared = &method_of(call->handler)->declared;
	const char *name = param_string(call->params, "name");
	struct heddle_error error = { .message = "the module refuses" };

	if (creates_bdev(call) && name && bdev_check_name(name, &call->error) < 0)
		return call->error.code;
	if (call->handler->effect == EFFECT_CREATE && call->exists && !creates_bdev(call))
		return error_set(&call->error, -EEXIST, "%s '%s' already exists", declared->object, name);
	if (call->handler->effect == EFFECT_CHANGE)
		merge_into_creation(call);
	if (!declared->check || calls_are_dry_run())
		return 0;

	int result = declared->check((struct heddle_call *)call, &error);

	drop_texts(call);
	if (result == 0)
		return 0;
	return error_set(&call->error, failure_of(result), "%.*s", (int)sizeof(error.message), error.message);
}

static int run(struct call *call)
{
	method_of(call->handler)->declared.run((struct heddle_call *)call);
	return CALL_ASYNC;
}

static int destroy_object(struct call *call)
{
	if (calls_are_dry_run())
		return 0;
	kind_of(call)->deleter->declared.run((struct heddle_call *)call);
	return CALL_ASYNC;
}

/* The module is not called, since it may touch real devices. */
static int dry_run_bdev(struct call *call)
{
	const char *name = param_string(call->params, "name");

	return name ? bdev_create_placeholder(name, 512, NULL, &call->error) : 0;
}

void module_kind_init(struct module_kind *kind, const char *noun)
{
	kind->noun = noun;
	kind->kind = (struct object_kind){
		.section = "bdev",
		.stage = noun ? STAGE_SETTING : STAGE_BDEV,
		.make_key = make_key,
		.destroy = noun ? destroy_object : bdev_kind_destroy,
		.bases = noun ? NULL : bases,
	};
}

void module_handler_init(struct module_method *method, const struct module_kind *kind)
{
	static const enum effect effects[] = { [HEDDLE_EFFECT_NONE] = EFFECT_NONE,
					       [HEDDLE_EFFECT_CREATE] = EFFECT_CREATE,
					       [HEDDLE_EFFECT_CHANGE] = EFFECT_CHANGE,
					       [HEDDLE_EFFECT_DELETE] = EFFECT_DELETE };
	enum effect effect = effects[method->declared.effect];

	*method->handler = (struct handler){
		.method = method->declared.name,
		.effect = effect,
		.context = method,
		.kind = kind ? &kind->kind : NULL,
		.check = kind ? check : NULL,
		.run = effect == EFFECT_DELETE ? NULL : run,
		.dry_run = effect == EFFECT_CREATE && !method->declared.object ? dry_run_bdev : NULL,
	};
}

/* From the module */

const char *heddle_call_string(struct heddle_call *call, const char *name)
{
	struct call *own = (struct call *)call;
	const json_t *value = json_object_get(own->params, name);

	if (!json_is_object(value))
		return json_string_value(value);

	char *text = json_memory_print(value);
	json_t *kept = json_string(text);

	free(text);
	call_mark_active(own);
	if (!own->context)
		own->context = json_array();
	return json_array_append_new(own->context, kept) == 0 ? json_string_value(kept) : NULL;
}

int heddle_call_is_restoring(const struct heddle_call *call)
{
	return ((const struct call *)call)->is_restoring;
}

uint64_t heddle_call_number(struct heddle_call *call, const char *name, uint64_t fallback)
{
	const json_t *value = json_object_get(((struct call *)call)->params, name);

	if (json_is_boolean(value))
		return json_is_true(value);
	return json_is_integer(value) ? (uint64_t)json_integer_value(value) : fallback;
}

const char *heddle_call_next_member(struct heddle_call *call, const char *name, const char *previous,
				    const char **value)
{
	json_t *object = json_object_get(((struct call *)call)->params, name);
	void *member = previous ? json_object_iter_next(object, json_object_key_to_iter(previous))
				: json_object_iter(object);

	*value = json_string_value(json_object_iter_value(member));
	return json_object_iter_key(member);
}

void heddle_call_forget(struct heddle_call *call, const char *name, const char *member)
{
	json_object_del(json_object_get(((struct call *)call)->params, name), member);
}

static void answer(struct call *call, int result)
{
	drop_texts(call);
	call_done(call, result < 0 ? &call->error : NULL);
}

/* Takes over `result`. A creation's parameters are what will be saved. */
static void succeed(struct call *call, json_t *result)
{
	call_return(call, result);
	if (call->handler->effect == EFFECT_CREATE) {
		if (!param_string(call->params, "name") && json_is_string(result))
			json_object_set(call->params, "name", result);
		drop_secrets(method_of(call->handler), call->params);
	}
	answer(call, 0);
}

static void reply(struct call *call, json_t *result)
{
	const char *fault = NULL;

	/* What the module has done stays done, also if there is no memory for its answer. */
	call->result_alloc_failed = !result && call_check_memory(call) < 0;
	if (!result && !call->result_alloc_failed)
		fault = "its answer is not valid JSON or UTF-8";
	else if (creates_bdev(call))
		fault = "it has answered without heddle_bdev_create()";
	if (!fault) {
		succeed(call, result);
		return;
	}
	json_decref(result);
	answer(call, error_set(&call->error, -EPROTO, "a fault in module %s: %s",
			       method_of(call->handler)->module_name, fault));
}

void heddle_call_reply(struct heddle_call *call, const char *json)
{
	json_t *value = NULL;

	if (json)
		json_memory_parse(json, strlen(json), JSON_DECODE_ANY, &value, NULL);
	reply((struct call *)call, value);
}

void heddle_call_reply_string(struct heddle_call *call, const char *text)
{
	reply((struct call *)call, json_string(text));
}

void heddle_call_fail(struct heddle_call *call, int code, const char *format, ...)
{
	struct call *own = (struct call *)call;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(own->error.message, sizeof(own->error.message), format, arguments);
	va_end(arguments);
	own->error.code = failure_of(code);
	answer(own, own->error.code);
}

static int take_default_name(struct call *call, const char *name)
{
	if (name && owner_find(name))
		return error_set(&call->error, -EEXIST,
				 "the default name '%s' is taken; give the bdev a name", name);
	if (json_object_set_new(call->params, "name", json_string(name)) < 0)
		return error_set(&call->error, -EINVAL, "the bdev has no name; give it one");
	return 0;
}

/*
 * Only the module knows which of its parameters name bdevs, so its other bases are saved with the call. The
 * call does not hold their locks.
 */
static int record_bases(struct call *call, const char *const *names)
{
	const char *declared = param_string(call->params, BASE_PARAM);

	call_mark_active(call);
	for (size_t i = 0; names && i < HEDDLE_BDEV_MAX_BASES && names[i]; i++) {
		const struct bdev *base = bdev_find(names[i]);

		if (!base || (declared && bdev_find(declared) == base))
			continue;
		if (owner_check_bdev(base->name, &call->error) < 0)
			return call->error.code;
		if (!call->claimed)
			call->claimed = json_array();
		json_array_append_new(call->claimed, json_string(base->name));
	}
	return 0;
}

/* A method asks for a saved identity by having both parameters. */
static bool saves_identity(const struct call *call, const struct heddle_bdev_options *options)
{
	return options->identity && schema_find_param(call->method->params, "uuid") &&
	       schema_find_param(call->method->params, "identity");
}

static int check_identity(struct call *call, const struct heddle_bdev_options *options)
{
	const char *saved = param_string(call->params, "identity");

	if (!saves_identity(call, options) || !saved || strcmp(saved, options->identity) == 0)
		return 0;
	return identity_report_mismatch(options->name, NULL, saved, options->identity, call->is_restoring,
					&call->error);
}

static int create_bdev(struct call *call, const struct heddle_bdev_options *given,
		       struct heddle_bdev_options *options, struct heddle_bdev **bdev)
{
	const char *module_name = method_of(call->handler)->module_name;

	if (!creates_bdev(call))
		return error_set(&call->error, -EINVAL, "a fault in module %s: this method creates no bdev",
				 module_name);
	if (module_bdev_import_options(module_name, given, options, &call->error) < 0)
		return call->error.code;
	/* A given name stays as it is, since the options may point to it. */
	if (!param_string(call->params, "name") && take_default_name(call, options->name) < 0)
		return call->error.code;
	if (record_bases(call, options->bases) < 0)
		return call->error.code;
	options->name = param_string(call->params, "name");
	if (check_identity(call, options) < 0)
		return call->error.code;

	struct module_bdev_terms terms = {
		.needs_all_bases = bases(call->params),
		.allows_write_cache = json_is_true(json_object_get(call->params, "write_cache")),
	};

	return module_bdev_create(module_name, options, terms, bdev, &call->error);
}

int heddle_bdev_create(struct heddle_call *call, const struct heddle_bdev_options *options,
		       struct heddle_bdev **bdev)
{
	struct call *own = (struct call *)call;
	struct heddle_bdev_options imported;
	int result = create_bdev(own, options, &imported, bdev);

	if (result < 0) {
		answer(own, result);
	} else if (saves_identity(own, &imported)) {
		struct bdev *created = bdev_find(imported.name);

		drop_secrets(method_of(own->handler), own->saved);
		identity_save(own, &created->uuid, imported.identity);
		drop_texts(own);
		identity_finish_creation(own, created);
	} else {
		succeed(own, json_incref(json_object_get(own->params, "name")));
	}
	return result;
}

void *heddle_bdev_find(struct heddle_call *call, const char *name)
{
	const struct bdev *bdev = bdev_find(name);

	if (!bdev || bdev_module_name(bdev) != method_of(((struct call *)call)->handler)->module_name)
		return NULL;
	return bdev->user;
}
