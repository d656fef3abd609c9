/* The methods for discovery referrals. */
#pragma once

#include "control/method.h"

extern const struct handler referral_handlers[];
