/* What the checks of `doctor` share. They only read. */
#pragma once

#include <sched.h>

#include "schema/schema.h"

#define DOCTOR_TEXT_SIZE 1024

struct exam {
	const char *root; /* Put before every path in /proc, /sys and /dev. */
	unsigned int problems;

	/* Of the running target. Without one: "self", no cores, and NULL. */
	char process[16];
	cpu_set_t cores;
	json_t *reactors;
	json_t *subsystems;
	json_t *bdevs;
	json_t *transports;
};

/* Each prints one finding. A note is for what only some uses need; only a problem makes `doctor` fail. */
void exam_pass(const char *check, const char *format, ...) PRINTF_LIKE(2);
void exam_note(const char *check, const char *remedy, const char *format, ...) PRINTF_LIKE(3);
void exam_problem(struct exam *exam, const char *check, const char *remedy, const char *format, ...)
	PRINTF_LIKE(4);

/* The first line of a file below the root; empty if there is none. Returns `line`. */
const char *exam_read(const struct exam *exam, char line[DOCTOR_TEXT_SIZE], const char *format, ...)
	PRINTF_LIKE(3);

bool exam_listens_on(const struct exam *exam, const char *trtype);

/* The PCI address of the SSD behind a bdev, or NULL. */
const char *exam_pci_address(const json_t *bdev);

void check_io(struct exam *exam, const json_t *counters);
void check_machine(struct exam *exam);
void check_placement(struct exam *exam);
