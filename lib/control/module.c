/* Loading a module: its tables are checked, and become descriptors and handlers like the built-in ones. */
#include "control/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/module_call.h"
#include "control/registry.h"
#include "util/feature.h"
#include "util/log.h"
#include "util/sized.h"

#define MAX_PARAMS 64
#define LEAST_MODULE SIZED_UP_TO(heddle_module, stop)
#define LEAST_METHOD SIZED_UP_TO(heddle_method, run)
#define LEAST_PARAM SIZED_UP_TO(heddle_param, help)
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

struct module {
	struct list link;
	struct heddle_module declared;
	size_t method_count;
	struct module_method methods[];
};

static struct list modules = LIST_INITIALIZER(modules);

static bool is_word(const char *text)
{
	return text && text[0] && strlen(text) < MODULE_NAME_SIZE && !text[strspn(text, WORD_LETTERS)];
}

/* Every entry begins with its name, which the last one lacks. */
static size_t count_entries(const void *table, size_t stride)
{
	size_t count = 0;

	while (table && *(const char *const *)((const char *)table + count * stride))
		count++;
	return count;
}

static int import_param(struct param *param, const struct heddle_param *declared, struct error *error)
{
	static const enum param_type types[] = { [HEDDLE_PARAM_STRING] = TYPE_STRING,
						 [HEDDLE_PARAM_NUMBER] = TYPE_INTEGER,
						 [HEDDLE_PARAM_BOOLEAN] = TYPE_BOOLEAN,
						 [HEDDLE_PARAM_OBJECT] = TYPE_OBJECT };
	const uint32_t both_flags = HEDDLE_PARAM_REQUIRED | HEDDLE_PARAM_SECRET;

	if (!is_word(declared->name) || declared->type == 0 || declared->type >= ARRAY_SIZE(types) ||
	    (declared->flags & ~both_flags))
		return error_set(error, -EINVAL, "parameter '%s' has a bad name, type or flags",
				 declared->name);
	if (declared->flags == both_flags)
		return error_set(error, -EINVAL,
				 "parameter '%s' is secret, so a restored call cannot require it",
				 declared->name);
	*param = (struct param){
		.name = declared->name,
		.type = types[declared->type],
		.traits = (declared->flags & HEDDLE_PARAM_REQUIRED ? REQUIRED : 0) |
			  (declared->type == HEDDLE_PARAM_BOOLEAN ? CLI_SWITCH : 0),
		.flags = declared->cli_flags,
		.help = declared->help ? declared->help : "",
		.maximum = declared->type == HEDDLE_PARAM_NUMBER ? INT64_MAX : 0,
	};
	return 0;
}

static int import_params(struct module_method *method, size_t stride, struct error *error)
{
	const char *table = (const char *)method->declared.params;
	size_t count = count_entries(table, stride);

	if (count > MAX_PARAMS)
		return error_set(error, -E2BIG, "it has more than %d parameters", MAX_PARAMS);

	struct param *params = calloc(count + 1, sizeof(*params));

	if (!params)
		return error_set_errno(error, -ENOMEM, "cannot take its parameters");
	method->descriptors[0].params = params;
	for (size_t i = 0; i < count; i++) {
		struct heddle_param declared;

		if (sized_copy(&declared, sizeof(declared), table + i * stride, stride) < 0)
			return error_set(error, -E2BIG, "a parameter needs a newer Heddle");
		if (import_param(&params[i], &declared, error) < 0)
			return error->code;
		method->secrets |= (uint64_t)((declared.flags & HEDDLE_PARAM_SECRET) != 0) << i;
	}
	return 0;
}

static int check_method(const struct module_method *method, struct error *error)
{
	const struct heddle_method *declared = &method->declared;
	const struct param *name = schema_find_param(method->descriptors[0].params, "name");
	bool deletes_bdev = declared->effect == HEDDLE_EFFECT_DELETE && !declared->object;

	if (!is_word(declared->name) || (declared->object && !is_word(declared->object)) ||
	    declared->effect > HEDDLE_EFFECT_DELETE)
		return error_set(error, -EINVAL, "it has a bad name, object or effect");
	if (deletes_bdev != !declared->run)
		return error_set(error, -EINVAL,
				 "it must have a `run`, unless it deletes a bdev, and then none");
	if (declared->effect == HEDDLE_EFFECT_NONE)
		return 0;
	if (!name || name->type != TYPE_STRING ||
	    (declared->effect != HEDDLE_EFFECT_CREATE && !(name->traits & REQUIRED)))
		return error_set(
			error, -EINVAL,
			"it has an effect, so it needs the string 'name', required unless it creates");
	return 0;
}

static bool is_same_noun(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static struct module_kind *kind_of(struct module *module, struct module_method *method)
{
	struct module_method *first = module->methods;

	while (first->declared.effect == HEDDLE_EFFECT_NONE ||
	       !is_same_noun(first->declared.object, method->declared.object))
		first++;
	if (first == method)
		module_kind_init(&method->kind, method->declared.object);
	if (method->declared.effect == HEDDLE_EFFECT_DELETE)
		first->kind.deleter = method;
	return &first->kind;
}

static int import_method(struct module *module, size_t index, struct error *error)
{
	size_t stride = module->declared.method_size;
	struct module_method *method = &module->methods[index];
	struct heddle_method *declared = &method->declared;

	if (sized_copy(declared, sizeof(*declared), (const char *)module->declared.methods + index * stride,
		       stride) < 0)
		return error_set(error, -E2BIG, "a method needs a newer Heddle");
	method->module_name = module->declared.name;
	method->descriptors[0] = (struct method){
		.name = declared->name,
		.help = declared->help ? declared->help : "",
		.positionals = declared->positionals,
	};
	if (import_params(method, module->declared.param_size, error) < 0 || check_method(method, error) < 0)
		return error_prefix(error, "method %s", declared->name);
	module_handler_init(method, declared->effect == HEDDLE_EFFECT_NONE ? NULL : kind_of(module, method));
	return registry_add(method->handlers, method->descriptors, error);
}

static int import_methods(struct module *module, struct error *error)
{
	for (size_t i = 0; i < module->method_count; i++) {
		if (import_method(module, i, error) < 0)
			return error->code;
	}
	for (size_t i = 0; i < module->method_count; i++) {
		const struct module_kind *kind = &module->methods[i].kind;

		if (kind->noun && !kind->deleter)
			return error_set(error, -EINVAL, "no method deletes a %s", kind->noun);
	}
	return 0;
}

static int import_module(const void *symbol, struct error *error)
{
	struct heddle_module declared;

	if (!symbol)
		return error_set(error, -ENOEXEC, "it defines no HEDDLE_MODULE()");
	if (sized_import(&declared, sizeof(declared), LEAST_MODULE, symbol) < 0 ||
	    !sized_is_possible(declared.method_size, LEAST_METHOD) ||
	    !sized_is_possible(declared.param_size, LEAST_PARAM))
		return error_set(error, -ENOEXEC, "it needs a newer Heddle, or does not use HEDDLE_MODULE()");
	if (!is_word(declared.name))
		return error_set(error, -EINVAL,
				 "it has no name of lower-case letters, digits and underscores");
	list_for_each(struct module, other, &modules, link) {
		if (strcmp(other->declared.name, declared.name) == 0)
			return error_set(error, -EEXIST, "a module named %s is loaded already",
					 declared.name);
	}

	size_t count = count_entries(declared.methods, declared.method_size);
	struct module *module = calloc(1, sizeof(*module) + count * sizeof(module->methods[0]));

	if (!module)
		return error_set_errno(error, -ENOMEM, "cannot take its methods");
	module->declared = declared;
	module->method_count = count;
	list_prepend(&modules, &module->link);
	return import_methods(module, error);
}

/* A bare name is looked up in the working directory, then among the installed modules, and nowhere else. */
static int locate(const char *name, char path[PATH_MAX], struct error *error)
{
	snprintf(path, PATH_MAX, "%s%s", strchr(name, '/') ? "" : "./", name);
	if (strchr(name, '/') || access(path, F_OK) == 0)
		return 0;
	snprintf(path, PATH_MAX, "%s/%s", BUILT_MODULE_DIRECTORY, name);
	if (access(path, F_OK) == 0)
		return 0;
	if (strcmp(name, "rbd.so") == 0 && !BUILT_WITH_RBD)
		return error_set(error, -ENOEXEC, MISSING_RBD);
	return error_set(error, -ENOEXEC,
			 "it is neither in the working directory nor in %s; install it, or give its path",
			 BUILT_MODULE_DIRECTORY);
}

/* It is never unloaded: a library that it uses may have left threads behind. */
int modules_load(const char *path, struct error *error)
{
	char full_path[PATH_MAX];

	if (locate(path, full_path, error) < 0)
		return error_prefix(error, "cannot load module %s", path);

	void *handle = dlopen(full_path, RTLD_NOW | RTLD_LOCAL);

	if (!handle)
		return error_set(error, -ENOEXEC, "cannot load module %s: %s", path, dlerror());
	if (import_module(dlsym(handle, "heddle_module"), error) < 0)
		return error_prefix(error, "cannot load module %s", path);
	log_info("module %s is loaded", path);
	return 0;
}

void modules_stop(void)
{
	for (struct module *module; (module = list_pop(&modules, struct module, link));) {
		if (module->declared.stop)
			module->declared.stop();
		for (size_t i = 0; i < module->method_count; i++)
			free((void *)module->methods[i].descriptors[0].params);
		free(module);
	}
}
