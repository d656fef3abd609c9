/* The rate limits of bdevs: each one's own, and its group's. On the control thread, also under I/O. */
#pragma once

#include "bdev/bdev.h"

/* These two return 0, or -ENOMEM with nothing changed. Without a `group_name` the bdev is in no group. */
int bdev_set_qos(struct bdev *bdev, const struct qos_settings *settings, const char *group_name);
int qos_group_define(const char *name, const struct qos_settings *settings);

/* Its members are no longer limited by it. */
void qos_group_undefine(const char *name);

const struct qos_settings *bdev_qos(const struct bdev *bdev);
