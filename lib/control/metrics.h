/* The HTTP server for Prometheus. On the control thread, which it never blocks. */
#pragma once

#include "util/error.h"

/* Takes "ADDRESS:PORT", with an IPv6 address in brackets. It needs no runtime. */
int metrics_open(const char *address, struct error *error);

/* Once the target runs. Like the last, it does nothing without metrics_open(). */
int metrics_serve(struct error *error);
void metrics_close(void);
