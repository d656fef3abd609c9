/* The metrics that say whether the target is well, as against how busy it is. */
#pragma once

#include <stdio.h>

/* Notes the time of the start. */
void health_init(void);

/* On the control thread, while the target runs. */
void health_print(FILE *stream);
