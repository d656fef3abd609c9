/* One line in the log for each change that a client makes: who, which method, and its parameters. */
#pragma once

#include "control/call.h"

/* For a call that has succeeded. A query leaves no line. */
void audit_call(const struct call *call, const struct rpc_caller *caller);
