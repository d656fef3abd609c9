/* The stores' part of --metrics. */
#pragma once

#include <stdio.h>

void lvol_print_metrics(FILE *stream);
