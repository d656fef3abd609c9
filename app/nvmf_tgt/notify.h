/* Telling a service manager, such as systemd, how far the daemon has come. */
#pragma once

#include <sys/types.h>

/* Each does nothing unless NOTIFY_SOCKET is set. */
void notify_ready(void);
void notify_stopping(void);
void notify_main_pid(pid_t pid);
