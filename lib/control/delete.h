/* Calls with EFFECT_DELETE. transaction.c calls this with the locks held. */
#pragma once

#include "control/call.h"

void delete_start(struct call *call);
