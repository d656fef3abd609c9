/* The built-in modules. lib/meson.build lists them. */
#pragma once

#include "control/module.h"

/* Ends with NULL. */
extern struct module *const builtin_modules[];
