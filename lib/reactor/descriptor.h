/*
 * Descriptor tables for threads that may hang. Not even SIGKILL ends every wait for storage, and a table is
 * closed only when its last thread has ended. In the main table, such a thread would keep the ports, the
 * state directory and every other disk from the next target.
 */
#pragma once

#include <stdbool.h>

/* For the workers. Returns 0 or a negative errno. */
int descriptors_start(void);
void descriptors_stop(void);

/* Any thread. A descriptor of the main table that tables made from now on have too, under its number. */
void descriptor_share(int fd);
void descriptor_unshare(int fd);

/*
 * Gives the calling thread, and those that it starts, a table with only the standard descriptors, the shared
 * ones and `extra_fd`, which may be -1. Returns false, and keeps the main table, where the system forbids it.
 */
bool descriptors_isolate(int extra_fd);

/*
 * Duplicates `fd` from the caller's table into the main one. `*copy` is then the new descriptor or a negative
 * errno, once the control thread has called descriptors_receive(), as it must in the work's `done`.
 */
void descriptor_send(int fd, int *copy);
void descriptors_receive(void);
