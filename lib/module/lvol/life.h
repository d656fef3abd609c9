/* An engine's beginning and end, and the changes of its superblock. For the control thread. */
#pragma once

#include "module/lvol/command.h"
#include "module/lvol/reader.h"

/* NULL if there is no memory. */
struct lvol_engine *lvol_engine_new(void);

/* Once it has stopped, or if it has never started. */
void lvol_engine_free(struct lvol_engine *engine);

struct lvol_start {
	struct lvol_command command;
	const struct lvol_reader
		*reader; /* It has filled the metadata, and the base has been flushed since. */
};

/* Begins a new epoch, and makes final what the reader has undone. A stop follows even a failure. */
void lvol_engine_start(struct lvol_engine *engine, struct lvol_start *start);

/* Once no volume has I/O. Afterwards the next load has no data to verify. */
void lvol_engine_stop(struct lvol_engine *engine, struct lvol_command *command);

struct lvol_settings {
	struct lvol_command command;
	char name[LVOL_NAME_SIZE];
	uint8_t warning_percent;
	uint64_t base_bytes;	/* Unless 0, the store grows as far as these allow. */
	uint32_t data_clusters; /* The result. */
};

void lvol_engine_configure(struct lvol_engine *engine, struct lvol_settings *settings);
