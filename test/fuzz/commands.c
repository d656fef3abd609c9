/*
 * Commands of every kind, from several hosts, in well-formed PDUs. Each gets exactly one completion, unless
 * its connection ends. After the rig's byte an input is a list of steps: a byte with the queue in its low
 * half and the action in its high half, and what that action takes.
 */
#include "peer.h"

#include "nvme/nqn.h"

#define MAX_STEPS 100
#define HOST_A "nqn.2016-06.io.example:a"
#define HOST_B "nqn.2016-06.io.example:b"

enum {
	ADMIN_A,
	IO_A,
	SECOND_IO_A,
	ADMIN_B,
	IO_B,
	DISCOVERY,
	KEYED,
	UNCONNECTED,
	QUEUES
};

enum action {
	SETTLE = 10, /* Below it, a command. */
	WAIT,
	MANAGE,
	HANG_UP,
	CONNECT,
	REPEAT,
};

static struct peer peers[QUEUES];
static bool is_open[QUEUES];

static const struct peer_options options[QUEUES] = {
	[ADMIN_A] = { .hostnqn = HOST_A, .subnqn = RIG_SUBNQN },
	[IO_A] = { .hostnqn = HOST_A, .subnqn = RIG_SUBNQN, .admin = &peers[ADMIN_A], .qid = 1 },
	[SECOND_IO_A] = { .hostnqn = HOST_A, .subnqn = RIG_SUBNQN, .admin = &peers[ADMIN_A], .qid = 2 },
	[ADMIN_B] = { .hostnqn = HOST_B, .subnqn = RIG_SUBNQN },
	[IO_B] = { .hostnqn = HOST_B, .subnqn = RIG_SUBNQN, .admin = &peers[ADMIN_B], .qid = 1 },
	[DISCOVERY] = { .hostnqn = HOST_A, .subnqn = NVME_DISCOVERY_NQN },
	[KEYED] = { .hostnqn = RIG_KEYED_HOST, .subnqn = RIG_SUBNQN },
	[UNCONNECTED] = { .hostnqn = HOST_A, .subnqn = RIG_SUBNQN },
};

/* A queue connects when it is first used. That may fail, after what earlier steps did. */
static struct peer *open_queue(size_t index)
{
	struct peer *peer = &peers[index];

	if (is_open[index])
		return peer;
	is_open[index] = true;
	if (options[index].admin)
		open_queue(options[index].admin - peers);
	if (index == UNCONNECTED) {
		peer_dial(peer);
		peer_greet(peer, 0);
	} else {
		peer_connect(peer, &options[index]);
	}
	return peer;
}

static void hang_up(size_t index)
{
	if (is_open[index])
		wire_close(&peers[index].wire);
	is_open[index] = false;
}

/* What the command's own fields imply, which a fuzzer would seldom hit. */
static uint64_t fitting_length(const struct nvme_command *command, bool is_io)
{
	uint64_t entries = (from_le32(command->cdw10) & 0xff) + 1;

	if (nvme_command_direction(command) == NVME_DATA_NONE)
		return 0;
	if (command->opcode == NVME_OPCODE_FABRICS)
		return from_le32(command->authentication.length);
	if (!is_io && command->opcode == NVME_ADMIN_GET_LOG_PAGE)
		return (from_le32(command->get_log.numd) + UINT64_C(1)) * 4;
	if (!is_io)
		return command->opcode == NVME_ADMIN_IDENTIFY ? 4096 : 0;
	switch (command->opcode) {
	case NVME_NVM_DATASET_MANAGEMENT:
		return entries * sizeof(struct nvme_dsm_range);
	case NVME_NVM_COPY:
		return (command->copy.nr + 1U) * sizeof(struct nvme_copy_range);
	case NVME_NVM_RESERVATION_REPORT:
		return (from_le32(command->cdw10) + UINT64_C(1)) * 4;
	case NVME_NVM_RESERVATION_REGISTER:
	case NVME_NVM_RESERVATION_ACQUIRE:
		return sizeof(struct nvme_reservation_keys);
	case NVME_NVM_RESERVATION_RELEASE:
		return sizeof(le64);
	default:
		return (from_le16(command->rw.nlb) + 1U) * (from_le32(command->nsid) == 2 ? 4096 : 512);
	}
}

/*
 * The opcode, the flags, a signed byte for the NSID or FCTYPE, and dwords 10 to 12. Then by the bits of
 * `action`: a length, and dwords 13 to 15. Last, a counted start of the data, if it has any.
 */
static void submit(struct peer *peer, unsigned int action, struct input *input)
{
	struct nvme_command command = { .opcode = take_byte(input) };

	command.flags = take_byte(input);
	command.nsid = to_le32((int8_t)take_byte(input));
	take_bytes(input, (uint8_t *)&command + offsetof(struct nvme_command, cdw10), 3 * sizeof(le32));

	uint32_t length =
		action & 2 ? take_number(input, 3) : fitting_length(&command, options[peer - peers].qid);
	bool has_data = nvme_command_direction(&command) == NVME_DATA_TO_CONTROLLER && length > 0;

	if (action & 4)
		take_bytes(input, (uint8_t *)&command + offsetof(struct nvme_command, cdw13),
			   3 * sizeof(le32));
	peer_submit(peer, command, length, take_part(input, has_data ? take_byte(input) : 0),
		    (action & 1) && length > 0 && length <= 4096);
}

/* A Connect for the queue of another step, with edits to the command and its data. */
static void submit_connect(struct peer *peer, struct input *input)
{
	uint8_t choice = take_byte(input);
	const struct peer_options *like = &options[choice % QUEUES];
	struct nvme_connect_data data = peer_connect_data(like);
	struct nvme_command command = { .opcode = NVME_OPCODE_FABRICS,
					.fctype = NVME_FABRICS_CONNECT,
					.connect = { .qid = to_le16(like->qid), .sqsize = to_le16(7) } };

	take_edits(input, choice >> 3 & 3, &command.connect, sizeof(command.connect));
	take_edits(input, choice >> 5, &data, sizeof(data));
	peer_submit(peer, command, sizeof(data), (struct input){ (const uint8_t *)&data, sizeof(data) },
		    true);
}

static void repeat_last(struct peer *peer, unsigned int count)
{
	const struct peer_command *last = &peer->commands[MAX(peer->count, 1) - 1];
	struct nvme_command command = last->command;

	/* The data of a Connect has not lasted. */
	if (peer->count == 0 || command.opcode == NVME_OPCODE_FABRICS)
		return;
	command.flags ^= NVME_PSDT_SGL;
	while (count-- > 0)
		peer_submit(peer, command, from_le32(command.dptr.sgl.length), last->data,
			    command.dptr.sgl.type == NVME_SGL_IN_CAPSULE);
}

static void take_step(struct input *input)
{
	uint8_t step = take_byte(input);
	unsigned int action = step >> 4;
	size_t index = step % QUEUES;

	if (action == SETTLE)
		rig_settle();
	else if (action == WAIT)
		rig_wait(MILLISECOND << step % 16);
	else if (action == MANAGE)
		rig_manage(take_byte(input));
	else if (action == HANG_UP)
		hang_up(index);
	else if (action == CONNECT)
		submit_connect(open_queue(index), input);
	else if (action == REPEAT)
		repeat_last(open_queue(index), take_byte(input) % 40);
	else
		submit(open_queue(index), action, input);
}

/* An event may never come, and a first half waits for the next command. */
static bool is_waiting(const struct peer *peer)
{
	for (unsigned int i = 0; !peer->wire.has_ended && i < peer->count; i++) {
		const struct nvme_command *command = &peer->commands[i].command;

		if (!peer->commands[i].is_complete && command->opcode != NVME_ADMIN_ASYNC_EVENT_REQUEST &&
		    !(i == peer->count - 1 && (command->flags & NVME_FUSE) == NVME_FUSE_FIRST))
			return true;
	}
	return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	rig_begin(&input);
	for (int steps = 0; input.size > 0 && steps < MAX_STEPS; steps++)
		take_step(&input);
	rig_settle();

	/* Less than the time after which the target would give the host up. */
	uint64_t deadline = clock_now() + 4 * SECOND;

	for (size_t i = 0; i < QUEUES; i++) {
		for (; is_open[i] && is_waiting(&peers[i]); rig_sleep(deadline))
			require(clock_now() < deadline);
	}
	for (size_t i = 0; i < QUEUES; i++)
		hang_up(i);
	rig_end();
	return 0;
}
