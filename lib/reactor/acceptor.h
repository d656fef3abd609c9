/*
 * A listening socket. A newcomer that cannot be served is refused at once, also when no descriptor is left.
 * All acceptors of a process belong to one thread.
 */
#pragma once

#include "nvme/socket_address.h"
#include "reactor/reactor.h"

/* So that a flood of connections leaves room for RPC clients, the state file and new disks. */
#define ACCEPTOR_KEPT_DESCRIPTORS 32

struct acceptor;

/* `peer` means something only for an IP socket. */
struct acceptor_ops {
	const char *name; /* For the log. */
	bool may_use_kept_descriptors;
	/* Takes over `fd` and returns NULL, or returns why it cannot. */
	const char *(*adopt)(struct acceptor *acceptor, int fd, const union socket_address *peer);
	/* Closes `fd`. */
	void (*refuse)(int fd, const union socket_address *peer, const char *reason);
};

struct acceptor {
	const struct acceptor_ops *ops; /* NULL while it has no socket, as when it is zeroed. */
	struct reactor *reactor;	/* NULL until it is started. */
	struct watch watch;
	struct timer pause;
	struct list link;
};

/* Those that can fail return 0 or a negative errno. */

/* Takes over a socket that is bound and does not block. */
void acceptor_init(struct acceptor *acceptor, const struct acceptor_ops *ops, int fd);

/* Makes the socket itself, and fills in a port of 0. With `is_dual_stack`, :: takes IPv4 too. */
int acceptor_bind(struct acceptor *acceptor, const struct acceptor_ops *ops, union socket_address *address,
		  bool is_dual_stack);

/* After the first, newcomers wait in the kernel until the second. */
int acceptor_listen(struct acceptor *acceptor);
int acceptor_start(struct acceptor *acceptor, struct reactor *reactor);

/* At any stage, also twice. */
void acceptor_close(struct acceptor *acceptor);

/* For an upgrade. While all acceptors are paused, newcomers wait in the kernel. */
void acceptors_pause(bool is_paused);

/* Adds every IP socket to `handover_outgoing`, where the next process's acceptor_bind() finds it. */
void acceptors_hand_over(void);
