/* Changing the saved identity of a file bdev. */
#pragma once

#include "control/call.h"

/* The `accept` of the two kinds. */
int file_accept(struct call *call, const struct object *object);

/* A done_fn for a rescan's call. It saves the identity if that has changed with the size. */
void file_rescanned(void *context, const struct error *error);
