/* A write, Write Zeroes or unmap that may change a map. */
#pragma once

#include "module/lvol/engine.h"

/*
 * On the I/O's reactor. The home reactor does all of it but the first `skipped` bytes. `done` gets the I/O,
 * on its own reactor and maybe inside this call, once the base has the data and the records.
 */
void lvol_write(struct lvol_engine *engine, struct lvol_layer *layer, struct bdev_io *io, uint64_t skipped,
		void (*done)(void *io, enum nvme_status status));
