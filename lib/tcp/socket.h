/* Socket settings that both ends of an NVMe/TCP connection use. */
#pragma once

/* Turns off Nagle's algorithm, and sets SO_PRIORITY unless `priority` is 0. Returns 0 or a negative errno. */
int tcp_socket_prepare(int fd, unsigned int priority);

/* Closes with a reset: bytes that are still queued are dropped, so no stale command arrives later. */
void tcp_socket_abort(int fd);
