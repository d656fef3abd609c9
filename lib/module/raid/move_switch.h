/* The change of the saved state that makes a move's destination the disk. For the control thread. */
#pragma once

#include "control/method.h"
#include "module/raid/array.h"
#include "nvmf/redirect.h"

/* The slots of a move's mirror. */
enum {
	SOURCE,
	DESTINATION
};

struct move_switch {
	struct raid *array;
	struct redirect *redirect;
	struct bdev *destination;
	const char *destination_name;
	const char *nqn;
	uint32_t nsid;
	struct error *error; /* Set if the namespace must not go on with the destination. */
	void (*done)(struct move_switch *change);

	/* The rest is move_switch.c's, and begins as zeros. */
	json_t *previous; /* The namespace as it was saved before. */
	bool was_exclusive;
	bool is_saved;	  /* The saved state names the destination. */
	bool is_in_doubt; /* The next start may serve either side. */
	struct error save_error;
	char key[KEY_SIZE];
	struct call *call;	    /* While it waits for the destination's I/O, */
	struct switch_drain *drain; /* until this is NULL, */
	uint64_t deadline;	    /* or until then. */
};

/*
 * Both sides must be in sync. `done` may run before this returns, and must call raid_take_held_requests(). If
 * it finds neither an error nor `is_saved`, the destination was only late, and the move can go on.
 */
void move_switch_start(struct move_switch *change);

/* After each look at the array, until `done`. */
void move_switch_advance(struct move_switch *change);
