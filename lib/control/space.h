/* How much room the files behind bdevs take, and how much their file systems have left. */
#pragma once

#include <stdio.h>

#include "control/call.h"

/* The handler of heddle_get_space. */
int space_get(struct call *call);

/* Prints the last figures as metrics, and has them measured again for the next scrape. */
void space_print_metrics(FILE *stream);
