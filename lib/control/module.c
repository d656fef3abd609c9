/* The list of modules. */
#include "control/module.h"

#include "control/registry.h"

static struct list modules = LIST_INITIALIZER(modules);

int module_register(struct module *module, struct error *error)
{
	if (registry_add(module->handlers, module->methods, error) < 0)
		return error->code;
	for (const struct handler *const *more = module->more_handlers; more && *more; more++) {
		if (registry_add(*more, module->methods, error) < 0)
			return error->code;
	}
	list_append(&modules, &module->link);
	if (module->examiner.examine)
		bdev_add_examiner(&module->examiner);
	return 0;
}

const struct list *modules_all(void)
{
	return &modules;
}

void modules_unregister(void)
{
	for (struct module *module; (module = list_pop(&modules, struct module, link));) {
		if (module->examiner.examine)
			bdev_remove_examiner(&module->examiner);
	}
}
