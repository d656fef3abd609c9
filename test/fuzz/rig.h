/*
 * The real target on the harness's one thread, with a clock of its own, so that an input always does the
 * same. It listens nowhere: each connection is a pair of sockets.
 */
#pragma once

#include "util/clock.h"
#include "wire.h"

/* Namespace 1 is a RAM disk with blocks of 512 bytes. Namespace 2 has blocks of 4096, and is slow. */
#define RIG_SUBNQN "nqn.2016-06.io.example:disks"
#define RIG_DISK_SIZE (512 * KIB)
#define RIG_QUEUE_DEPTH 32
#define RIG_MAX_IO_SIZE (256 * KIB)

/* Any host is admitted, but this one has to authenticate. */
#define RIG_KEYED_HOST "nqn.2016-06.io.example:keyed"
#define RIG_KEY "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"

/* Makes the subsystem afresh. The first byte of the input chooses options. */
void rig_begin(struct input *input);

/* Once every wire is closed. Each connection, buffer and descriptor must come back. */
void rig_end(void);

/* Makes a connection to the target. */
void rig_dial(struct wire *wire, typeof(wire->take) take);

/* Runs the target and the wires until nothing moves. Next to no time passes. */
void rig_settle(void);

/* Moves the clock to the target's next timer or to `deadline`, whichever is first, and settles. */
void rig_sleep(uint64_t deadline);

/* Lets this much time pass. */
void rig_wait(uint64_t duration);

/* What an operator might do meanwhile: an ANA state, a namespace that goes or comes back, a host removed. */
void rig_manage(uint8_t choice);

/* A pattern that the input cannot contain, since it derives from it. The target's free buffers hold it. */
void rig_mark(void *bytes, size_t length);
bool rig_has_mark(const void *bytes, size_t length);
