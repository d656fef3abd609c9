/* Where the time of the traced commands went. */
#pragma once

#include "trace_reader.h"

int trace_print_summary(const struct trace *trace, struct error *error);
