/* The handler of bdev_nvme_attach_controller. */
#pragma once

#include "control/call.h"

call_fn nvme_check_attach;
call_fn nvme_attach;
call_fn nvme_dry_run_attach;
