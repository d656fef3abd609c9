/* A plan's dry run: the daemon's own checks, with no daemon running. */
#pragma once

#include "plan.h"

/* Runs `nvmf_tgt --check` on the plan, which prints each problem. Keys are left out. */
int plan_check(const struct plan *plan, struct error *error);
