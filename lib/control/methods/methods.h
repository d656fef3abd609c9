/* The built-in methods. */
#pragma once

#include "util/error.h"

int methods_register(struct error *error);
