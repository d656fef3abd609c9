/* What both directions of an NVMe/TCP connection agree on, and how a protocol error is described. */
#pragma once

#include "nvme/tcp.h"

enum tcp_role {
	TCP_ROLE_HOST,
	TCP_ROLE_CONTROLLER,
};

struct tcp_digests {
	bool header;
	bool data;
};

static inline struct tcp_digests tcp_digests_from_wire(uint8_t dgst)
{
	return (struct tcp_digests){ dgst & NVME_TCP_DGST_HEADER, dgst & NVME_TCP_DGST_DATA };
}

/* The connection's set-up and termination PDUs never have digests or padding. */
static inline bool tcp_type_is_plain(uint8_t type)
{
	return type <= NVME_TCP_C2H_TERM_REQ;
}

/* Whether a first byte is no PDU's, but that of a TLS alert or handshake record. */
static inline bool tcp_type_is_tls(uint8_t type)
{
	return type == 21 || type == 22;
}

/* HLEN of a known type. */
static inline uint8_t tcp_header_length(uint8_t type)
{
	if (type == NVME_TCP_CAPSULE_CMD)
		return sizeof(struct nvme_tcp_capsule_cmd);
	return type <= NVME_TCP_ICRESP ? sizeof(struct nvme_tcp_icreq) : sizeof(struct nvme_tcp_data);
}

struct tcp_fault {
	enum nvme_tcp_fes status;
	uint32_t information; /* FEI: usually the offset of the bad field. */
	const char *reason;   /* A literal, for messages. */
};

/* Such as TCP_BAD_FIELD(data.ttag, "an unknown transfer tag"). */
#define TCP_BAD_FIELD(field, reason) \
	((struct tcp_fault){ NVME_TCP_FES_INVALID_HEADER_FIELD, offsetof(union nvme_tcp_pdu, field), reason })

#define TCP_SEQUENCE_ERROR(reason) ((struct tcp_fault){ NVME_TCP_FES_PDU_SEQUENCE_ERROR, 0, reason })
#define TCP_OUT_OF_RANGE(reason) ((struct tcp_fault){ NVME_TCP_FES_DATA_OUT_OF_RANGE, 0, reason })
#define TCP_LIMIT_EXCEEDED(reason) ((struct tcp_fault){ NVME_TCP_FES_DATA_LIMIT_EXCEEDED, 0, reason })

/* The name of a fatal error status; never NULL. */
const char *tcp_fes_name(unsigned int status);
