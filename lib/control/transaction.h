/* Calls that change the configuration. */
#pragma once

#include "control/call.h"

/* The call's parameters are valid. It may finish inside this function. */
void transaction_start(struct call *call);
