/* A host that sends what the input says: on a new connection, and on an admin and two I/O queues. */
#pragma once

#include "fuzz.h"

/* Takes the rig's byte, and one for the digests. */
void streams_begin(struct input *input);
void streams_step(struct input *input);

/* The connections that are open read nothing more, so what the target sends there is not judged. */
void streams_deafen(void);

/* Another host must still be served. */
void streams_end(void);
