/* An admin queue: a queue pair, and the commands that wait for room in it. Under the lock. */
#pragma once

#include "host/qpair/qpair.h"

struct host_admin_queue {
	struct host_qpair qpair;
	struct list backlog; /* struct host_admin */
};

void host_admin_init(struct host_admin_queue *queue);

/* Adds a command to the backlog, which the next flush sends. */
void host_admin_send(struct host_admin_queue *queue, struct host_admin *admin);
void host_admin_flush(struct host_admin_queue *queue, uint64_t now);

/* Calls `done` for the commands that have completed. Returns the transport's error, if any. */
int host_admin_poll(struct host_admin_queue *queue, struct error *error);

/* The oldest outstanding command that can time out, or NULL. */
const struct host_request *host_admin_oldest(const struct host_admin_queue *queue);

/* Fails the commands that have not been sent. */
void host_admin_fail_backlog(struct host_admin_queue *queue);

/* Fails every command. Call it after the qpair has closed, and before it is released. */
void host_admin_fail_all(struct host_admin_queue *queue);

struct nvme_command host_log_command(uint8_t lid, uint64_t offset, size_t length);

/* Property Set, or Property Get if `new_value` is NULL. */
struct nvme_command host_property_command(uint32_t offset, const uint32_t *new_value);
