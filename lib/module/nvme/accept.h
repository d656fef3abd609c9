/* Accepting other storage than the saved one: heddle_accept_ssd and heddle_accept_namespace. */
#pragma once

#include "control/call.h"
#include "module/nvme/nvme.h"

/* After an attach: saves an SSD's serial number, or fails if it is not the one that was given. */
int nvme_check_serial(struct call *call, const struct bdev_nvme *nvme);

call_fn nvme_check_accept_ssd;
call_fn nvme_check_accept_namespace;
call_fn nvme_accept_namespace;

/* Brings the controller's saved paths up to date with its `namespaces`, in the background. False if it cannot
 * now. */
bool nvme_save_namespaces(const struct bdev_nvme *nvme);
