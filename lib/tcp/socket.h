/* Socket settings that both ends of an NVMe/TCP connection use, and what a socket knows of its NIC. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

#define TCP_CONGESTION_NAME_SIZE 16 /* Linux's TCP_CA_NAME_MAX. */

/* A zero leaves the kernel's default. */
struct tcp_tuning {
	uint32_t priority;
	uint32_t busy_poll_usecs;
	uint32_t busy_poll_budget; /* Packets for each poll. */
	bool prefer_busy_poll;
	char congestion_control[TCP_CONGESTION_NAME_SIZE];
};

/* `name` may be NULL. Only its length is checked. */
int tcp_congestion_name_copy(char target[TCP_CONGESTION_NAME_SIZE], const char *name, struct error *error);

/* For a listener, so that no connection begins with another. An empty name changes nothing. */
int tcp_socket_set_congestion(int fd, const char *name, struct error *error);

/* Turns off Nagle's algorithm, and applies the tuning. */
int tcp_socket_prepare(int fd, const struct tcp_tuning *tuning, struct error *error);

/* Whether this process may apply it. */
int tcp_tuning_check(const struct tcp_tuning *tuning, struct error *error);

/* Closes with a reset: bytes that are still queued are dropped, so no stale command arrives later. */
void tcp_socket_abort(int fd);

/* Of the NIC's queue that the last packet came through; 0 if the device has none. */
uint32_t tcp_socket_napi_id(int fd);

/* That took the last packet in, or -1. */
int tcp_socket_cpu(int fd);

/* The index of the interface that an accepted connection came in on, or 0. */
unsigned int tcp_socket_interface(int fd, int family);
