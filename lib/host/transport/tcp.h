/* What the parts of the TCP transport share: tcp.c has the connection, tcp_io.c the commands. */
#pragma once

#include "host/resolve.h"
#include "host/transport/transport.h"
#include "tcp/receiver.h"
#include "tcp/sender.h"
#include "tcp/tls.h"
#include "tcp/zerocopy.h"

/* A command sends one PDU at a time: its capsule, then the data for each R2T. */
struct host_tcp_command {
	struct tcp_output output;
	union {
		struct nvme_tcp_capsule_cmd capsule;
		struct nvme_tcp_data data;
	} pdu;
	uint32_t transferred; /* Bytes received, or queued for sending. */
	uint32_t requested;   /* Where the last R2T ends. */
	bool corrupt;	      /* A data digest was wrong. */
	bool has_response;    /* The response came while `output` or a zero-copy send was pending. */
	struct nvme_completion response;
	uint64_t zerocopy_mark; /* The mark of the last data that was sent without a copy. */
};

#define HOST_TCP_LIMIT_HINT "; the target may be short of descriptors or memory: see its log"

enum host_tcp_state {
	HOST_TCP_CONNECTING,
	HOST_TCP_TLS_HANDSHAKE,
	HOST_TCP_INITIALIZING, /* ICReq is sent, and ICResp is awaited. */
	HOST_TCP_READY,
	HOST_TCP_ZEROCOPY_WAIT, /* Reset, but the kernel still has zero-copy data. */
};

struct host_tcp_queue {
	struct host_transport_queue base;
	int fd;
	enum host_tcp_state state;
	struct tcp_sender sender;
	struct tcp_receiver receiver;
	uint32_t in_capsule_size;
	uint32_t max_data_pdu;
	int send_error;

	struct host_request *receiving; /* Whose C2HData is coming in. */
	bool receiving_has_success;

	struct tcp_endpoint *endpoint;
	bool is_admin;
	struct tls *tls;
	enum psk_scheme psk_scheme; /* Of this connection. */
	enum psk_scheme first_psk_scheme;
	int refusal_code; /* How the target refused the first scheme. */
	const char *refusal;
	struct list zerocopy_pending; /* Outputs of answered commands whose data the kernel still has. */
	struct tcp_zerocopy_stats zerocopy_stats;
	struct tcp_digests wanted_digests;
	struct tcp_output icreq_output;
	struct nvme_tcp_icreq icreq;
	struct tcp_termination termination;
	struct host_tcp_command commands[]; /* By command ID. */
};

static inline struct host_tcp_queue *host_tcp_queue_of(struct host_transport_queue *queue)
{
	return container_of(queue, struct host_tcp_queue, base);
}

/* The calling thread's TCP_SCRATCH_SIZE bytes, or NULL if memory is short. */
void *host_tcp_scratch(void);

void host_tcp_submit(struct host_transport_queue *base, struct host_request *request);
void host_tcp_flush(struct host_transport_queue *base);
int host_tcp_poll(struct host_transport_queue *base, struct error *error);
void host_tcp_sent(struct tcp_sender *sender, struct tcp_output *output);
void host_tcp_sent_zerocopy(struct tcp_sender *sender, struct tcp_output *output);

extern const struct host_transport host_tcp_transport;
