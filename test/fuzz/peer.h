/* One queue of a host, for the harnesses of the target. It checks every answer against what it has sent. */
#pragma once

#include "nvme/fabrics.h"
#include "rig.h"

#define PEER_MAX_COMMANDS 128

struct peer {
	struct wire wire;
	/* The input writes PDUs itself, so only what needs no memory of the commands is checked. */
	bool is_unruly;
	union nvme_tcp_pdu last_r2t;
	struct nvme_completion last_completion;
	uint16_t cntlid;

	unsigned int count;
	struct peer_command {
		struct nvme_command command;
		struct input data; /* Zeros follow it. */
		uint32_t received;
		bool is_complete;
	} commands[PEER_MAX_COMMANDS]; /* By command ID. */
};

struct peer_options {
	const char *hostnqn;
	const char *subnqn;
	uint8_t digests;
	const struct peer *admin; /* NULL to make an admin queue. */
	uint16_t qid;
};

/* Only the connection. */
void peer_dial(struct peer *peer);

/* Also ICReq and Connect, and it enables a new controller. Returns whether all that succeeded. */
bool peer_connect(struct peer *peer, const struct peer_options *options);

void peer_greet(struct peer *peer, uint8_t digests);
struct nvme_connect_data peer_connect_data(const struct peer_options *options);

/* Gives it an ID and an SGL. The data, which must last, goes in the capsule or waits for R2T. */
void peer_submit(struct peer *peer, struct nvme_command command, uint32_t length, struct input data,
		 bool in_capsule);
