/* Calls that change the configuration. */
#pragma once

#include "control/call.h"

/* The call's parameters are valid. It may finish inside this function. */
void change_start(struct call *call);
