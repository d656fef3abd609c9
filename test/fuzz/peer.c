/* Connecting, submitting, serving R2T, and what must hold of data and completions. */
#include "peer.h"

#include "nvme/registers.h"
#include "util/text.h"

#define KEEP_ALIVE_MS 20000

static void put_with_data(struct peer *peer, union nvme_tcp_pdu pdu, struct input data, uint32_t length)
{
	static uint8_t bytes[RIG_MAX_IO_SIZE];

	require(length <= sizeof(bytes));
	if (length > 0)
		take_bytes(&data, bytes, length);
	wire_put_pdu(&peer->wire, pdu, bytes, length);
}

static struct peer_command *find_outstanding(struct peer *peer, le16 cid)
{
	require(from_le16(cid) < peer->count && !peer->commands[from_le16(cid)].is_complete);
	return &peer->commands[from_le16(cid)];
}

static uint32_t length_toward(const struct peer_command *sent, enum nvme_direction direction)
{
	return nvme_command_direction(&sent->command) == direction ? from_le32(sent->command.dptr.sgl.length)
								   : 0;
}

static void complete(struct peer *peer, const struct nvme_completion *completion)
{
	struct peer_command *sent = find_outstanding(peer, completion->cid);

	if (nvme_completion_status(completion) == NVME_STATUS_SUCCESS)
		require(sent->received == length_toward(sent, NVME_DATA_TO_HOST));
	sent->is_complete = true;
	peer->last_completion = *completion;
}

static void take_data(struct peer *peer, const struct nvme_tcp_data *pdu, uint32_t length)
{
	struct peer_command *sent = find_outstanding(peer, pdu->cccid);

	require(from_le32(pdu->datao) == sent->received && from_le32(pdu->datal) == length);
	sent->received += length;
	require(sent->received <= length_toward(sent, NVME_DATA_TO_HOST));
	if (pdu->header.flags & NVME_TCP_FLAG_SUCCESS)
		complete(peer, &(struct nvme_completion){ .cid = pdu->cccid });
}

static void serve_r2t(struct peer *peer, const struct nvme_tcp_r2t *r2t)
{
	struct peer_command *sent = find_outstanding(peer, r2t->cccid);
	union nvme_tcp_pdu pdu = { .data = { .header = { .type = NVME_TCP_H2C_DATA,
							 .flags = NVME_TCP_FLAG_LAST_PDU },
					     .cccid = r2t->cccid,
					     .ttag = r2t->ttag,
					     .datal = r2t->r2tl } };

	require(from_le32(r2t->r2to) == 0 && sent->command.dptr.sgl.type == NVME_SGL_TRANSPORT);
	require(from_le32(r2t->r2tl) == length_toward(sent, NVME_DATA_TO_CONTROLLER));
	put_with_data(peer, pdu, sent->data, from_le32(r2t->r2tl));
}

static void take(struct wire *wire, union nvme_tcp_pdu *pdu, uint8_t *data, uint32_t length)
{
	struct peer *peer = container_of(wire, struct peer, wire);

	/* What a buffer held before never reaches a host. */
	require(!rig_has_mark(data, length));
	if (pdu->header.type == NVME_TCP_R2T)
		peer->last_r2t = *pdu;
	if (peer->is_unruly)
		return;
	if (pdu->header.type == NVME_TCP_CAPSULE_RESP)
		complete(peer, &pdu->capsule_resp.completion);
	else if (pdu->header.type == NVME_TCP_C2H_DATA)
		take_data(peer, &pdu->data, length);
	else if (pdu->header.type == NVME_TCP_R2T)
		serve_r2t(peer, &pdu->r2t);
}

void peer_dial(struct peer *peer)
{
	memset(peer, 0, offsetof(struct peer, commands));
	rig_dial(&peer->wire, take);
}

void peer_submit(struct peer *peer, struct nvme_command command, uint32_t length, struct input data,
		 bool in_capsule)
{
	if (peer->count == PEER_MAX_COMMANDS)
		return;
	command.cid = to_le16(peer->count);
	command.flags ^= NVME_PSDT_SGL;
	command.dptr.sgl = (struct nvme_sgl){ .length = to_le32(length),
					      .type = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT };
	peer->commands[peer->count++] = (struct peer_command){ .command = command, .data = data };
	put_with_data(peer,
		      (union nvme_tcp_pdu){
			      .capsule_cmd = { .header.type = NVME_TCP_CAPSULE_CMD, .command = command } },
		      data, in_capsule ? length : 0);
}

void peer_greet(struct peer *peer, uint8_t digests)
{
	wire_put_pdu(&peer->wire, (union nvme_tcp_pdu){ .icreq.dgst = digests }, NULL, 0);
	rig_settle();
}

struct nvme_connect_data peer_connect_data(const struct peer_options *options)
{
	struct nvme_connect_data data = { .cntlid = to_le16(options->admin ? options->admin->cntlid
									   : NVME_CNTLID_DYNAMIC) };

	/* Hosts differ in the end of their names. */
	data.hostid[0] = options->hostnqn[strlen(options->hostnqn) - 1];
	text_copy(data.hostnqn, sizeof(data.hostnqn), options->hostnqn);
	text_copy(data.subnqn, sizeof(data.subnqn), options->subnqn);
	return data;
}

static bool execute(struct peer *peer, struct nvme_command command, const void *data, uint32_t length)
{
	peer_submit(peer, command, length, (struct input){ data, length }, length > 0);
	rig_settle();
	return peer->commands[peer->count - 1].is_complete &&
	       nvme_completion_status(&peer->last_completion) == NVME_STATUS_SUCCESS;
}

bool peer_connect(struct peer *peer, const struct peer_options *options)
{
	struct nvme_connect_data data = peer_connect_data(options);
	struct nvme_command connect = { .opcode = NVME_OPCODE_FABRICS,
					.fctype = NVME_FABRICS_CONNECT,
					.connect = { .qid = to_le16(options->qid),
						     .sqsize = to_le16(RIG_QUEUE_DEPTH - 1),
						     .kato = to_le32(KEEP_ALIVE_MS) } };
	uint64_t enabled =
		NVME_CC_EN | nvme_field(NVME_CC_IOSQES, NVME_SQES) | nvme_field(NVME_CC_IOCQES, NVME_CQES);
	struct nvme_command enable = { .opcode = NVME_OPCODE_FABRICS,
				       .fctype = NVME_FABRICS_PROPERTY_SET,
				       .property = { .ofst = to_le32(NVME_REGISTER_CC),
						     .value = to_le64(enabled) } };

	peer_dial(peer);
	peer_greet(peer, options->digests);
	if (!execute(peer, connect, &data, sizeof(data)))
		return false;
	peer->cntlid = from_le64(peer->last_completion.result) & NVME_CONNECT_CNTLID;
	return options->admin || execute(peer, enable, NULL, 0);
}
