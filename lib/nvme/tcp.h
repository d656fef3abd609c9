/* The PDUs of NVMe/TCP. Each structure is a whole PDU header, so its size is its HLEN. */
#pragma once

#include "nvme/command.h"

enum nvme_tcp_type {
	NVME_TCP_ICREQ = 0x00,
	NVME_TCP_ICRESP = 0x01,
	NVME_TCP_H2C_TERM_REQ = 0x02,
	NVME_TCP_C2H_TERM_REQ = 0x03,
	NVME_TCP_CAPSULE_CMD = 0x04,
	NVME_TCP_CAPSULE_RESP = 0x05,
	NVME_TCP_H2C_DATA = 0x06,
	NVME_TCP_C2H_DATA = 0x07,
	NVME_TCP_R2T = 0x09,
};

#define NVME_TCP_FLAG_HDGST 0x01
#define NVME_TCP_FLAG_DDGST 0x02
#define NVME_TCP_FLAG_LAST_PDU 0x04
#define NVME_TCP_FLAG_SUCCESS 0x08

/* DGST in ICReq and ICResp. */
#define NVME_TCP_DGST_HEADER 0x01
#define NVME_TCP_DGST_DATA 0x02

#define NVME_TCP_PFV 0
#define NVME_TCP_DIGEST_SIZE 4
#define NVME_TCP_MAX_PDA 31 /* HPDA and CPDA ask for an alignment of (value + 1) * 4 bytes. */
#define NVME_TCP_MIN_MAXH2CDATA 4096
#define NVME_TCP_TERM_REQ_MAX_DATA 128

/* Fatal error statuses. */
enum nvme_tcp_fes {
	NVME_TCP_FES_INVALID_HEADER_FIELD = 0x01,
	NVME_TCP_FES_PDU_SEQUENCE_ERROR = 0x02,
	NVME_TCP_FES_HEADER_DIGEST_ERROR = 0x03,
	NVME_TCP_FES_DATA_OUT_OF_RANGE = 0x04,
	NVME_TCP_FES_DATA_LIMIT_EXCEEDED = 0x05, /* From a host, it is R2T Limit Exceeded. */
	NVME_TCP_FES_UNSUPPORTED_PARAMETER = 0x06,
};

struct nvme_tcp_header {
	uint8_t type;
	uint8_t flags;
	uint8_t hlen;
	uint8_t pdo;
	le32 plen;
};
NVME_ASSERT_SIZE(struct nvme_tcp_header, 8);

struct nvme_tcp_icreq {
	struct nvme_tcp_header header;
	le16 pfv;
	uint8_t hpda;
	uint8_t dgst;
	le32 maxr2t; /* 0's based. */
	uint8_t reserved16[112];
};
NVME_ASSERT_SIZE(struct nvme_tcp_icreq, 128);

struct nvme_tcp_icresp {
	struct nvme_tcp_header header;
	le16 pfv;
	uint8_t cpda;
	uint8_t dgst;
	le32 maxh2cdata;
	uint8_t reserved16[112];
};
NVME_ASSERT_SIZE(struct nvme_tcp_icresp, 128);

/* H2CTermReq and C2HTermReq. The header of the offending PDU follows as data. */
struct nvme_tcp_term_req {
	struct nvme_tcp_header header;
	le16 fes;
	le32 fei;
	uint8_t reserved14[10];
};
NVME_ASSERT_SIZE(struct nvme_tcp_term_req, 24);

struct nvme_tcp_capsule_cmd {
	struct nvme_tcp_header header;
	struct nvme_command command;
};
NVME_ASSERT_SIZE(struct nvme_tcp_capsule_cmd, 72);

struct nvme_tcp_capsule_resp {
	struct nvme_tcp_header header;
	struct nvme_completion completion;
};
NVME_ASSERT_SIZE(struct nvme_tcp_capsule_resp, 24);

/* H2CData and C2HData. Only the first has TTAG. */
struct nvme_tcp_data {
	struct nvme_tcp_header header;
	le16 cccid;
	le16 ttag;
	le32 datao;
	le32 datal;
	uint8_t reserved20[4];
};
NVME_ASSERT_SIZE(struct nvme_tcp_data, 24);

struct nvme_tcp_r2t {
	struct nvme_tcp_header header;
	le16 cccid;
	le16 ttag;
	le32 r2to;
	le32 r2tl;
	uint8_t reserved20[4];
};
NVME_ASSERT_SIZE(struct nvme_tcp_r2t, 24);

union nvme_tcp_pdu {
	struct nvme_tcp_header header;
	struct nvme_tcp_icreq icreq;
	struct nvme_tcp_icresp icresp;
	struct nvme_tcp_term_req term_req;
	struct nvme_tcp_capsule_cmd capsule_cmd;
	struct nvme_tcp_capsule_resp capsule_resp;
	struct nvme_tcp_data data;
	struct nvme_tcp_r2t r2t;
};
NVME_ASSERT_SIZE(union nvme_tcp_pdu, 128);
