/* Each built-in module NAME defines module_NAME. */
#include "module/table.h"

#define DECLARE(name) extern struct module module_##name;
#define ENTRY(name) &module_##name,

BUILT_BDEV_MODULES(DECLARE)

struct module *const builtin_modules[] = { BUILT_BDEV_MODULES(ENTRY) NULL };
