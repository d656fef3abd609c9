/*
 * One DH-HMAC-CHAP transaction, in either role. It does no I/O: its user moves `message`.
 *
 *     host:       Negotiate             Reply              [Success2 or Failure2]
 *     controller:            Challenge         Success1 or Failure1
 */
#pragma once

#include "auth/key.h"
#include "nvme/command.h"

/* What Linux and SPDK ask for. The longest message, a Reply, has 1168 bytes. */
#define DHCHAP_MESSAGE_SIZE 4096

struct dhchap_settings {
	struct auth_key host_key;
	struct auth_key controller_key; /* If a host has one, it makes the controller prove it. */
	unsigned int hashes;		/* Sets of those that are allowed. */
	unsigned int groups;
	/* A controller also takes this host key, and then proves this controller key. */
	struct auth_key previous_host_key;
	struct auth_key previous_controller_key;
};

enum dhchap_action {
	DHCHAP_SEND,	/* `length` bytes of `message` are for the peer. */
	DHCHAP_RECEIVE, /* The peer's next message is to be put there. */
	DHCHAP_DONE,
	DHCHAP_FAILED,
};

struct dhchap {
	enum dhchap_action action;
	const char *failure; /* A literal. It is set before the peer has been told. */
	bool is_two_way;
	bool is_host_proved;	/* A controller sets these two. */
	bool has_previous_keys; /* The host has proved `previous_host_key`. */
	enum nvme_auth_hash hash;
	enum nvme_auth_group group;
	size_t length;
	union {
		uint8_t bytes[DHCHAP_MESSAGE_SIZE];
		struct nvme_auth_header header;
	} message;

	/* The rest is private to lib/auth. */
	struct dhchap_settings settings;
	const char *hostnqn;
	const char *subnqn;
	bool is_host;
	enum nvme_auth_id stage; /* The message that is sent or awaited. */
	le16 id;
	le32 sequence; /* These two are our own challenge. */
	uint8_t challenge[AUTH_MAX_HASH_SIZE];
	uint8_t session_key[AUTH_MAX_HASH_SIZE];
	struct auth_exchange *exchange;
};

/* The names must outlive the transaction. */
void dhchap_begin_host(struct dhchap *dhchap, const struct dhchap_settings *settings, const char *hostnqn,
		       const char *subnqn);
void dhchap_begin_controller(struct dhchap *dhchap, const struct dhchap_settings *settings,
			     const char *hostnqn, const char *subnqn);

/* After DHCHAP_SEND. It is quick. */
void dhchap_sent(struct dhchap *dhchap);

/* After DHCHAP_RECEIVE. It may take milliseconds, and may run on any thread. */
void dhchap_received(struct dhchap *dhchap, size_t length);

/* Frees and wipes what it holds. */
void dhchap_end(struct dhchap *dhchap);

/* The command with which a host does `action`. Returns its data. */
struct iovec dhchap_command(struct dhchap *dhchap, struct nvme_command *command);
