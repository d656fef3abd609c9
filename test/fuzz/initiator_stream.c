/*
 * The bytes that a target sends to libheddle. The library talks to the real target through a relay, in which
 * the input alters, drops, repeats and adds PDUs, from ICResp through Identify to I/O and shutdown. Every
 * call returns, every I/O completes once, and a read that succeeds has filled its buffer.
 *
 * After the rig's byte come one of options, the I/Os, and a list of faults: each is the number of PDUs to
 * let pass first, an action, and what that takes.
 */
#include <heddle/heddle.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "rig.h"
#include "tcp/socket.h"

#define ADDRESS "trtype:TCP traddr:127.0.0.1"
#define MAX_IOS 8
#define MAX_FAULTS 24
#define MAX_SLEEPS 50000

enum option {
	HEADER_DIGEST = 1,
	DATA_DIGEST = 2,
	AUTHENTICATE = 4,
	DISCOVER = 8,
	SHALLOW = 16,
	TWO_PATHS = 32
};

enum action {
	DAMAGE,
	EDIT_DATA,
	RESIZE,
	SPLIT,
	DROP,
	REPEAT,
	RAW,
	ANY_PDU,
	CUT,
	HANG_UP,
	MANAGE,
	ACTIONS
};

struct relay {
	struct list link;
	struct wire initiator;
	struct wire target;
};

static struct list relays = LIST_INITIALIZER(relays);

static struct {
	struct input input;
	unsigned int passing; /* Before the next fault. */
	unsigned int count;
	unsigned int sleeps;
} faults;

static void pass_to_target(struct wire *wire, union nvme_tcp_pdu *pdu, uint8_t *data, uint32_t length)
{
	wire_put_pdu(&container_of(wire, struct relay, initiator)->target, *pdu, data, length);
}

/* Sends the first bytes of C2HData as a PDU of their own, and leaves the rest in `pdu`. */
static uint32_t split(struct wire *wire, union nvme_tcp_pdu *pdu, const uint8_t *data, uint32_t length)
{
	union nvme_tcp_pdu first = *pdu;

	first.header.flags = 0;
	first.data.datal = to_le32(length);
	wire_put_pdu(wire, first, data, length);
	pdu->data.datao = to_le32(from_le32(pdu->data.datao) + length);
	pdu->data.datal = to_le32(from_le32(pdu->data.datal) - length);
	return length;
}

static void add_any(struct wire *wire, struct input *input)
{
	static const uint8_t zeros[UINT16_MAX];
	union nvme_tcp_pdu pdu = { 0 };

	take_bytes(input, &pdu, 2);
	take_bytes(input, (uint8_t *)&pdu + sizeof(pdu.header), 16);
	wire_put_pdu(wire, pdu, zeros, take_number(input, 2));
}

static void pass_with_fault(struct wire *wire, union nvme_tcp_pdu *pdu, uint8_t *data, uint32_t length)
{
	struct input *input = &faults.input;
	enum action action = take_byte(input) % ACTIONS;
	uint8_t amount = take_byte(input);
	uint32_t part = (uint64_t)length * amount / 256;

	if (action == EDIT_DATA) {
		take_edits(input, amount % 16, data, length);
	} else if (action == RESIZE && length > 0) {
		length = part;
		pdu->data.datal = to_le32(length);
	} else if (action == SPLIT && part > 0) {
		length -= split(wire, pdu, data, part);
		data += part;
	} else if (action == REPEAT) {
		wire_put_pdu(wire, *pdu, data, length);
	} else if (action == RAW) {
		struct input bytes = take_part(input, amount);

		wire_put(wire, bytes.data, bytes.size);
	} else if (action == ANY_PDU) {
		add_any(wire, input);
	} else if (action == CUT) {
		wire->piece = amount + 3U;
	} else if (action == HANG_UP) {
		wire->has_ended = true;
	} else if (action == MANAGE) {
		rig_manage(amount);
	}
	if (action != DROP)
		wire_put_damaged(wire, *pdu, data, length, action == DAMAGE ? amount : 0, input);
}

static void pass_to_initiator(struct wire *wire, union nvme_tcp_pdu *pdu, uint8_t *data, uint32_t length)
{
	struct relay *relay = container_of(wire, struct relay, target);

	if (faults.input.size == 0 || faults.count == MAX_FAULTS || faults.passing-- > 0) {
		wire_put_pdu(&relay->initiator, *pdu, data, length);
		return;
	}
	faults.count++;
	pass_with_fault(&relay->initiator, pdu, data, length);
	faults.passing = take_byte(&faults.input);
}

static void close_relays(bool all)
{
	list_for_each_safe(struct relay, relay, &relays, link) {
		if (!all && !relay->initiator.has_ended && !relay->target.has_ended)
			continue;
		wire_close(&relay->initiator);
		wire_close(&relay->target);
		list_remove(&relay->link);
		free(relay);
	}
}

/* The linker puts these in place of the real ones. So the library dials nothing, and never really sleeps. */
int __real_epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms);
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length);
typeof(socket) __wrap_socket;
typeof(tcp_socket_prepare) __wrap_tcp_socket_prepare;
typeof(epoll_wait) __wrap_epoll_wait;
typeof(socket) __real_socket;

int __wrap_socket(int domain, int type, int protocol)
{
	/* The rig's own, for its port. */
	if (!faults.input.data)
		return __real_socket(domain, type, protocol);

	struct relay *relay = malloc(sizeof(*relay));

	require(relay);
	list_append(&relays, &relay->link);
	rig_dial(&relay->target, pass_to_initiator);
	return wire_open(&relay->initiator, TCP_ROLE_CONTROLLER, pass_to_target);
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	return 0;
}

int __wrap_tcp_socket_prepare(int fd, const struct tcp_tuning *tuning, struct error *error)
{
	return 0;
}

/* Runs everything else until a descriptor is readable or the time is up. */
static void sleep_on(struct pollfd *watched, nfds_t count, int timeout_ms)
{
	uint64_t deadline = timeout_ms < 0 ? NEVER : clock_now() + timeout_ms * MILLISECOND;

	for (rig_settle();; rig_sleep(deadline)) {
		require(faults.sleeps++ < MAX_SLEEPS);
		close_relays(false);
		if (poll(watched, count, 0) > 0 || clock_now() >= deadline)
			return;
	}
}

/* The target's reactors never give a timeout. */
int __wrap_epoll_wait(int fd, struct epoll_event *events, int count, int timeout_ms)
{
	if (timeout_ms != 0)
		sleep_on(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout_ms);
	return __real_epoll_wait(fd, events, count, 0);
}

/* A byte for the operation and the namespace, and one for the size. Its buffer is freed when it completes. */
static bool submit(struct heddle_controller *controller, struct heddle_queue *queue, struct input *input,
		   struct heddle_io *io)
{
	static const uint8_t operations[] = { HEDDLE_OP_READ,	    HEDDLE_OP_WRITE,
					      HEDDLE_OP_FLUSH,	    HEDDLE_OP_WRITE_ZEROES,
					      HEDDLE_OP_DEALLOCATE, HEDDLE_OP_COMPARE,
					      HEDDLE_OP_COPY,	    HEDDLE_OP_COMPARE_AND_WRITE };
	uint8_t choice = take_byte(input);

	*io = (struct heddle_io){ .op = operations[choice % 8], .user = io };
	io->ns = heddle_namespace_find(controller, choice & 8 ? 2 : 1);
	io->length = (take_byte(input) % 72 + 1U) * (choice & 8 ? 4096 : 512);
	if (io->op == HEDDLE_OP_FLUSH)
		io->length = 0;
	else if (io->op == HEDDLE_OP_COPY)
		io->source_offset = io->length;
	else if (io->op != HEDDLE_OP_WRITE_ZEROES && io->op != HEDDLE_OP_DEALLOCATE)
		require((io->buffer = calloc(1, io->length)));
	if (io->op == HEDDLE_OP_COMPARE_AND_WRITE)
		io->expected = io->buffer;
	if (io->op == HEDDLE_OP_READ)
		rig_mark(io->buffer, io->length);
	if (io->ns && heddle_queue_submit(queue, io) == 0)
		return true;
	free(io->buffer);
	return false;
}

static void complete(struct heddle_controller *controller, const struct heddle_completion *completion)
{
	struct heddle_io *io = completion->user;
	char text[256];

	require(io->user == io);
	require(completion->error == 0 || faults.count > 0);
	if (completion->error)
		heddle_completion_describe(controller, completion, text, sizeof(text));
	else if (io->op == HEDDLE_OP_READ)
		require(!rig_has_mark(io->buffer, io->length));
	free(io->buffer);
	io->user = NULL;
}

static void run_ios(struct heddle_context *context, struct heddle_controller *controller, struct input list,
		    uint8_t chosen)
{
	struct heddle_queue_options options = { sizeof(options), .commands = chosen & SHALLOW ? 2 : 0 };
	struct heddle_completion completion;
	struct heddle_io ios[MAX_IOS];
	unsigned int outstanding = 0;
	struct heddle_queue *queue;

	if (heddle_queue_create(controller, &options, &queue, NULL) < 0) {
		require(faults.count > 0);
		return;
	}
	for (size_t i = 0; list.size > 0; i++)
		outstanding += submit(controller, queue, &list, &ios[i]);
	while (outstanding > 0) {
		if (heddle_queue_poll(queue, &completion, 1) == 1) {
			complete(controller, &completion);
			outstanding--;
			continue;
		}

		struct pollfd watched[] = { { heddle_context_fd(context), POLLIN, 0 },
					    { heddle_queue_fd(queue), POLLIN, 0 } };
		unsigned int service = heddle_context_service(context);
		unsigned int own = heddle_queue_arm(queue);

		sleep_on(watched, ARRAY_SIZE(watched), (int)MIN(service, own));
	}
	require(heddle_queue_poll(queue, &completion, 1) == 0);
	heddle_queue_destroy(queue);
}

static int check_entry(void *user, const struct heddle_discovery_entry *entry)
{
	require(strlen(entry->transport) < HEDDLE_TRANSPORT_SIZE &&
		strlen(entry->subsystem_nqn) < HEDDLE_NQN_SIZE);
	return 0;
}

/* Whatever Identify said, an application can rely on these. */
static void check_namespace(const struct heddle_namespace *ns)
{
	struct heddle_namespace_info info = { .size = sizeof(info) };

	heddle_namespace_get_info(ns, &info);
	require(IS_POWER_OF_TWO(info.block_size) && info.block_size >= 512);
	require(info.capacity > 0 && info.capacity % info.block_size == 0);
}

static void check_event(void *user, const struct heddle_event *event)
{
	require(faults.count > 0 && event->transport && event->message);
	if (event->ns)
		check_namespace(event->ns);
}

/* The timeouts are short, since each Keep Alive on the way to one costs real time. */
static void run_session(struct heddle_context *context, struct input ios, uint8_t chosen)
{
	struct heddle_connect_options options = {
		.size = sizeof(options),
		.flags = chosen & (HEADER_DIGEST | DATA_DIGEST),
		.host_nqn = chosen & AUTHENTICATE ? RIG_KEYED_HOST : "nqn.2016-06.io.example:a",
		.on_event = check_event,
		.keep_alive_ms = 200,
		.connect_timeout_ms = 100,
		.io_timeout_ms = 300,
		.loss_timeout_ms = 1000,
		.dhchap_key = chosen & AUTHENTICATE ? RIG_KEY : NULL,
		.dhchap_ctrlr_key = chosen & AUTHENTICATE ? RIG_KEY : NULL,
	};
	struct heddle_controller *controller = NULL;
	struct heddle_error error;
	int result = chosen & DISCOVER
			     ? heddle_discover(context, ADDRESS, &options, check_entry, NULL, &error)
			     : heddle_connect(context, ADDRESS " subnqn:" RIG_SUBNQN, &options, &controller,
					      &error);

	require(result == 0 || (faults.count > 0 && error.code == result && error.message[0]));
	if (result < 0 || !controller)
		return;
	for (struct heddle_namespace *ns = NULL; (ns = heddle_namespace_next(controller, ns));)
		check_namespace(ns);
	if (chosen & TWO_PATHS) {
		heddle_path_add(controller, ADDRESS " trsvcid:4421 subnqn:" RIG_SUBNQN, NULL, NULL);
		heddle_controller_set_policy(controller, HEDDLE_POLICY_ROUND_ROBIN);
	}
	run_ios(context, controller, ios, chosen);
	heddle_disconnect(controller);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct heddle_context_options options = { sizeof(options), HEDDLE_CONTEXT_NO_THREAD };
	struct input input = { data, size };
	struct heddle_context *context;

	rig_begin(&input);

	uint8_t chosen = take_byte(&input);
	struct input ios = take_part(&input, take_byte(&input) % (MAX_IOS + 1) * 2);

	faults.passing = take_byte(&input);
	faults.count = faults.sleeps = 0;
	faults.input = input;
	require(heddle_context_create(&options, &context, NULL) == 0);
	run_session(context, ios, chosen);
	heddle_context_destroy(context);
	close_relays(true);
	rig_end();
	return 0;
}
