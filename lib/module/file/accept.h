/* Changing the saved identity of a file bdev. */
#pragma once

#include "control/call.h"

/* The `run` of heddle_accept_disk. */
int file_accept(struct call *call);

/* A done_fn for a rescan's call. It saves the identity if that has changed with the size. */
void file_rescanned(void *context, const struct error *error);
