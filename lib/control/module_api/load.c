/* Loading a module: its tables are checked, and become descriptors and handlers like the built-in ones. */
#include "control/module_api/load.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/module.h"
#include "control/module_api/bdev.h"
#include "control/module_api/call.h"
#include "control/owner.h"
#include "util/feature.h"
#include "util/log.h"
#include "util/sized.h"
#include "util/text.h"

#define MAX_PARAMS 64
#define LEAST_MODULE SIZED_UP_TO(heddle_module, stop)
#define LEAST_METHOD SIZED_UP_TO(heddle_method, run)
#define LEAST_PARAM SIZED_UP_TO(heddle_param, help)
#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

struct loaded_module {
	struct module module;
	struct list link;
	const void *symbol;
	struct heddle_module declared;
	struct handler *handlers;
	struct method *descriptors;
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
		.is_secret = declared->flags & HEDDLE_PARAM_SECRET,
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
	method->descriptor->params = params;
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
	const struct param *name = schema_find_param(method->descriptor->params, "name");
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

static struct module_kind *kind_of(struct loaded_module *module, struct module_method *method)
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

static int import_method(struct loaded_module *module, size_t index, struct error *error)
{
	size_t stride = module->declared.method_size;
	struct module_method *method = &module->methods[index];
	struct heddle_method *declared = &method->declared;

	if (sized_copy(declared, sizeof(*declared), (const char *)module->declared.methods + index * stride,
		       stride) < 0)
		return error_set(error, -E2BIG, "a method needs a newer Heddle");
	method->module_name = module->declared.name;
	method->handler = &module->handlers[index];
	method->descriptor = &module->descriptors[index];
	*method->descriptor = (struct method){
		.name = declared->name,
		.help = declared->help ? declared->help : "",
		.positionals = declared->positionals,
	};
	if (import_params(method, module->declared.param_size, error) < 0 || check_method(method, error) < 0)
		return error_prefix(error, "method %s", declared->name);
	module_handler_init(method, declared->effect == HEDDLE_EFFECT_NONE ? NULL : kind_of(module, method));
	return 0;
}

static int import_methods(struct loaded_module *module, struct error *error)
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

static void examine(const struct bdev_examiner *examiner, struct bdev *bdev)
{
	container_of(examiner, struct loaded_module, module.examiner)
		->declared.examine((struct heddle_bdev *)bdev);
}

static int add_module(const void *symbol, const struct heddle_module *declared, struct error *error)
{
	size_t count = count_entries(declared->methods, declared->method_size);
	struct loaded_module *module = calloc(1, sizeof(*module) + count * sizeof(module->methods[0]));

	if (module) {
		list_prepend(&modules, &module->link);
		module->handlers = calloc(count + 1, sizeof(*module->handlers));
		module->descriptors = calloc(count + 1, sizeof(*module->descriptors));
	}
	if (!module || !module->handlers || !module->descriptors)
		return error_set_errno(error, -ENOMEM, "cannot take its methods");
	module->symbol = symbol;
	module->declared = *declared;
	module->method_count = count;
	module->module = (struct module){ .handlers = module->handlers,
					  .methods = module->descriptors,
					  .examiner.examine = declared->examine ? examine : NULL };
	return import_methods(module, error) < 0 ? error->code : module_register(&module->module, error);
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
				 "its name must consist of lower-case letters, digits and underscores");
	list_for_each(struct loaded_module, other, &modules, link) {
		if (strcmp(other->declared.name, declared.name) == 0)
			return error_set(error, -EEXIST, "a module named %s is loaded already",
					 declared.name);
	}
	return add_module(symbol, &declared, error);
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

/* The file is never closed: a library that it uses may have left threads behind. */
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

void modules_unload(void)
{
	for (struct loaded_module *module; (module = list_pop(&modules, struct loaded_module, link));) {
		if (module->declared.stop)
			module->declared.stop();
		for (size_t i = 0; i < module->method_count; i++)
			free((void *)module->descriptors[i].params);
		free(module->descriptors);
		free(module->handlers);
		free(module);
	}
}

static int register_bdev(const void *symbol, const struct heddle_bdev_options *given,
			 struct heddle_bdev **bdev, struct error *error)
{
	struct heddle_bdev_options options;

	list_for_each(struct loaded_module, module, &modules, link) {
		if (module->symbol != symbol)
			continue;
		if (module_bdev_import_options(module->declared.name, given, &options, error) < 0)
			return error->code;
		if (!options.name)
			return error_set(error, -EINVAL, "the bdev has no name");
		if (owner_find(options.name))
			return error_set(error, -EEXIST, "the name '%s' is taken", options.name);
		return module_bdev_create(module->declared.name, &options, (struct module_bdev_terms){ 0 },
					  bdev, error);
	}
	return error_set(error, -EINVAL, "the module is not given as &heddle_module");
}

int heddle_bdev_register(const struct heddle_module *module, const struct heddle_bdev_options *options,
			 struct heddle_bdev **bdev, struct heddle_error *error)
{
	struct error cause;
	int result = register_bdev(module, options, bdev, &cause);

	if (result < 0 && error) {
		error->code = result;
		text_copy(error->message, sizeof(error->message), cause.message);
	}
	return result;
}
