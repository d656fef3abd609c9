/* In-band authentication: the messages that Authentication Send and Receive carry. */
#pragma once

#include "nvme/wire.h"

/* SPSP0 and SPSP1 of both commands. */
#define NVME_AUTH_SPSP 0x01

enum nvme_auth_type {
	NVME_AUTH_TYPE_COMMON = 0x00,
	NVME_AUTH_TYPE_DHCHAP = 0x01,
};

enum nvme_auth_id {
	NVME_AUTH_NEGOTIATE = 0x00,
	NVME_AUTH_CHALLENGE = 0x01,
	NVME_AUTH_REPLY = 0x02,
	NVME_AUTH_SUCCESS1 = 0x03,
	NVME_AUTH_SUCCESS2 = 0x04,
	NVME_AUTH_FAILURE2 = 0xf0, /* From the host. */
	NVME_AUTH_FAILURE1 = 0xf1, /* From the controller. */
};

enum nvme_auth_hash {
	NVME_AUTH_HASH_NONE = 0, /* Only in a key: it is used as it is. */
	NVME_AUTH_SHA256 = 1,
	NVME_AUTH_SHA384 = 2,
	NVME_AUTH_SHA512 = 3,
};

enum nvme_auth_group {
	NVME_AUTH_GROUP_NULL = 0,
	NVME_AUTH_FFDHE2048 = 1,
	NVME_AUTH_FFDHE3072 = 2,
	NVME_AUTH_FFDHE4096 = 3,
	NVME_AUTH_FFDHE6144 = 4,
	NVME_AUTH_FFDHE8192 = 5,
};

#define NVME_AUTH_RCODE_FAILURE 0x01

enum nvme_auth_explanation {
	NVME_AUTH_FAILED = 1,
	NVME_AUTH_PROTOCOL_UNUSABLE = 2,
	NVME_AUTH_CONCATENATION_MISMATCH = 3,
	NVME_AUTH_HASH_UNUSABLE = 4,
	NVME_AUTH_GROUP_UNUSABLE = 5,
	NVME_AUTH_INCORRECT_PAYLOAD = 6,
	NVME_AUTH_INCORRECT_MESSAGE = 7,
};

struct __attribute__((packed)) nvme_auth_header {
	uint8_t auth_type;
	uint8_t auth_id;
	uint8_t reserved2[2];
	le16 t_id;
};

struct nvme_auth_descriptor {
	uint8_t authid; /* NVME_AUTH_TYPE_DHCHAP */
	uint8_t reserved1;
	uint8_t halen;
	uint8_t dhlen;
	uint8_t hashes[30];
	uint8_t groups[30];
};
NVME_ASSERT_SIZE(struct nvme_auth_descriptor, 64);

struct nvme_auth_negotiate {
	struct nvme_auth_header header;
	uint8_t sc_c;
	uint8_t napd;
	struct nvme_auth_descriptor descriptors[];
};
NVME_ASSERT_SIZE(struct nvme_auth_negotiate, 8);

struct nvme_auth_challenge {
	struct nvme_auth_header header;
	uint8_t hl;
	uint8_t reserved7;
	uint8_t hashid;
	uint8_t dhgid;
	le16 dhvlen;
	le32 seqnum;
	uint8_t values[]; /* The challenge, then the Diffie-Hellman value. */
};
NVME_ASSERT_SIZE(struct nvme_auth_challenge, 16);

struct nvme_auth_reply {
	struct nvme_auth_header header;
	uint8_t hl;
	uint8_t reserved7;
	uint8_t cvalid;
	uint8_t reserved9;
	le16 dhvlen;
	le32 seqnum;
	uint8_t values[]; /* The response, the challenge (also if not valid), the Diffie-Hellman value. */
};
NVME_ASSERT_SIZE(struct nvme_auth_reply, 16);

struct nvme_auth_success1 {
	struct nvme_auth_header header;
	uint8_t hl;
	uint8_t reserved7;
	uint8_t rvalid;
	uint8_t reserved9[7];
	uint8_t response[];
};
NVME_ASSERT_SIZE(struct nvme_auth_success1, 16);

struct nvme_auth_success2 {
	struct nvme_auth_header header;
	uint8_t reserved6[10];
};
NVME_ASSERT_SIZE(struct nvme_auth_success2, 16);

struct nvme_auth_failure {
	struct nvme_auth_header header;
	uint8_t rcode;
	uint8_t rcodeex; /* enum nvme_auth_explanation */
};
NVME_ASSERT_SIZE(struct nvme_auth_failure, 8);
