/* The methods for settings. */
#pragma once

#include "control/method.h"
#include "nvmf/target.h"

extern const struct handler setting_handlers[];

/* The target's options, from all saved settings. */
struct target_options settings_for_target(void);

/* The default implementation of sockets. With "ssl", new TCP listeners and paths need TLS. */
const char *settings_socket_kind(void);

/* The saved sock_impl_set_options of the default implementation, or NULL. */
const json_t *settings_for_sockets(void);
