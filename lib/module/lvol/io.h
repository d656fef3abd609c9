/* A volume's I/O. What the maps already have a place for stays on its reactor, and takes no lock. */
#pragma once

#include "module/lvol/engine.h"

/* On any reactor. `layer` must not be replaced, shrunk or made a snapshot while it has I/O. */
void lvol_submit(struct lvol_engine *engine, struct lvol_layer *layer, struct bdev_io *io);
