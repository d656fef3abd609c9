/* A controller's endpoint, the states of its admin queue, and its failure. */
#include "host/path/ctrlr.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "host/transport/table.h"
#include "nvme/registers.h"

#define DISABLE_TIMEOUT (500 * MILLISECOND)

void host_prefix_address(const struct nvme_transport_id *id, struct error *error)
{
	char address[NVME_ADDRESS_TEXT_SIZE];

	error_prefix(error, "%s%s%s", id->subnqn, id->subnqn[0] ? " at " : "",
		     nvme_address_format(&id->address, address));
}

bool host_ctrlr_send_admin(struct host_ctrlr *ctrlr, struct host_admin *admin)
{
	if (!host_ctrlr_is_open(ctrlr))
		return false;
	host_admin_send(&ctrlr->admin, admin);
	return true;
}

static bool send_for_transport(void *context, struct host_admin *admin)
{
	return host_ctrlr_send_admin(context, admin);
}

static int check_settings(const struct host_ctrlr *ctrlr, struct error *error)
{
	const struct host_settings *settings = &ctrlr->settings;
	const struct nvme_transport_id *id = &settings->endpoint.id;

	if (host_ctrlr_is_fabrics(ctrlr) && !id->subnqn[0])
		return error_set(error, -EINVAL,
				 "the transport string has no subnqn: add one, or use discovery");
	if (id->address.trtype != NVME_TRTYPE_TCP && settings->endpoint.psk.type)
		return error_set(error, -EINVAL, "only TCP has TLS, so with psk this path cannot be used");
	if (!host_ctrlr_is_fabrics(ctrlr) && settings->dhchap.host_key.type)
		return error_set(error, -EINVAL, "PCIe has no authentication: leave dhchap_key out");
	return 0;
}

int host_ctrlr_open_endpoint(struct host_ctrlr *ctrlr, struct host_memory *memory, struct error *error)
{
	ctrlr->transport = host_transport_find(ctrlr->settings.endpoint.id.address.trtype, error);
	if (!ctrlr->transport || check_settings(ctrlr, error) < 0 ||
	    ctrlr->transport->open(memory, &ctrlr->settings.endpoint, &ctrlr->endpoint, error) < 0)
		return error->code;
	ctrlr->endpoint->identify = &ctrlr->identify;
	ctrlr->endpoint->send_admin = send_for_transport;
	ctrlr->endpoint->admin_context = ctrlr;
	host_admin_init(&ctrlr->admin);
	return 0;
}

void host_ctrlr_close_endpoint(struct host_ctrlr *ctrlr)
{
	assert(ctrlr->state == HOST_CTRLR_CLOSED);
	ctrlr->transport->close(ctrlr->endpoint);
}

void host_ctrlr_fail(struct host_ctrlr *ctrlr, int code, const char *format, ...)
{
	bool was_live = ctrlr->state == HOST_CTRLR_LIVE;
	struct error error = { .code = code };
	va_list arguments;

	assert(host_loop_is_in_pass(ctrlr->poller.loop));
	if (ctrlr->state == HOST_CTRLR_CLOSED || ctrlr->state == HOST_CTRLR_CLOSING)
		return;
	va_start(arguments, format);
	vsnprintf(error.message, sizeof(error.message), format, arguments);
	va_end(arguments);
	host_prefix_address(&ctrlr->settings.endpoint.id, &error);
	host_export_error(&ctrlr->last_error, &error);
	ctrlr->state = HOST_CTRLR_CLOSING;
	ctrlr->poller.due = 0;
	ctrlr->on_failure(ctrlr, &error, was_live);
}

void host_ctrlr_connect(struct host_ctrlr *ctrlr)
{
	struct host_qpair_settings settings = { .depth = NVME_ADMIN_QUEUE_SIZE - 1,
						.wake_fd = ctrlr->poller.loop->wake_fd };
	struct error error;

	assert(ctrlr->state == HOST_CTRLR_CLOSED);
	ctrlr->state = HOST_CTRLR_CONNECTING;
	ctrlr->deadline =
		host_ctrlr_now(ctrlr) + ctrlr->settings.connect_timeout + ctrlr->endpoint->reset_timeout;
	ctrlr->connect = (struct host_connect){ .poller = &ctrlr->poller,
						.settings = &ctrlr->settings,
						.controller_id = NVME_CNTLID_DYNAMIC };
	if (host_qpair_open(&ctrlr->admin.qpair, ctrlr->transport, ctrlr->endpoint, &settings, &error) < 0)
		host_ctrlr_fail(ctrlr, error.code, "%s", error.message);
}

bool host_ctrlr_poll_connect(struct host_ctrlr *ctrlr)
{
	struct error error;
	int result = host_connect_poll(&ctrlr->connect, &ctrlr->admin.qpair, &error);

	if (result == 0) {
		assert(ctrlr->state == HOST_CTRLR_CONNECTING);
		ctrlr->state = HOST_CTRLR_INITIALIZING;
		ctrlr->id = ctrlr->connect.result & NVME_CONNECT_CNTLID;
	} else if (result != -EINPROGRESS) {
		host_ctrlr_fail(ctrlr, result, "%s", error.message);
	}
	return result == 0;
}

void host_ctrlr_set_live(struct host_ctrlr *ctrlr)
{
	assert(ctrlr->state == HOST_CTRLR_INITIALIZING);
	ctrlr->state = HOST_CTRLR_LIVE;
	ctrlr->deadline = NEVER;
}

static void disable_done(struct host_admin *admin, int failure)
{
	container_of(admin, struct host_ctrlr, disable)->disable_deadline = 0;
}

void host_ctrlr_disable(struct host_ctrlr *ctrlr, uint32_t configuration)
{
	assert(ctrlr->state == HOST_CTRLR_CLOSING);
	configuration &= ~NVME_CC_EN;
	ctrlr->disable =
		(struct host_admin){ .command = host_property_command(NVME_REGISTER_CC, &configuration),
				     .done = disable_done,
				     .is_urgent = true };
	ctrlr->disable_deadline = host_ctrlr_now(ctrlr) + DISABLE_TIMEOUT;
	host_admin_fail_backlog(&ctrlr->admin);
	host_admin_send(&ctrlr->admin, &ctrlr->disable);
	host_admin_flush(&ctrlr->admin, host_ctrlr_now(ctrlr));
}

/* Returns whether the answer is still awaited. */
static bool poll_disable(struct host_ctrlr *ctrlr)
{
	struct error ignored;

	if (host_ctrlr_now(ctrlr) >= ctrlr->disable_deadline || host_admin_poll(&ctrlr->admin, &ignored) < 0)
		ctrlr->disable_deadline = 0;
	return ctrlr->disable_deadline != 0;
}

bool host_ctrlr_poll_close(struct host_ctrlr *ctrlr)
{
	assert(ctrlr->state == HOST_CTRLR_CLOSING);
	if (poll_disable(ctrlr) || host_qpair_close(&ctrlr->admin.qpair) == HOST_CLOSE_PENDING)
		return false;
	host_admin_fail_all(&ctrlr->admin);
	host_connect_release(&ctrlr->connect);
	host_qpair_release(&ctrlr->admin.qpair);
	ctrlr->state = HOST_CTRLR_CLOSED;
	return true;
}

void host_ctrlr_poll_admin(struct host_ctrlr *ctrlr)
{
	struct error error;
	int result = host_admin_poll(&ctrlr->admin, &error);

	if (result < 0)
		host_ctrlr_fail(ctrlr, result, "%s", error.message);
}

/* Returns when the oldest admin command times out. */
static uint64_t check_admin_timeout(struct host_ctrlr *ctrlr)
{
	/* Admin commands may do slow things, such as formatting. */
	uint64_t timeout = host_add_time(ctrlr->settings.io_timeout, ctrlr->settings.io_timeout);
	const struct host_request *oldest = host_admin_oldest(&ctrlr->admin);

	if (!oldest)
		return NEVER;

	uint64_t deadline = host_add_time(oldest->sent_at, timeout);

	if (host_ctrlr_now(ctrlr) >= deadline)
		host_ctrlr_fail(ctrlr, -ETIMEDOUT, "no answer to admin command %02xh in %" PRIu64 " ms",
				oldest->command.opcode, timeout / MILLISECOND);
	return deadline;
}

uint64_t host_ctrlr_arm(struct host_ctrlr *ctrlr)
{
	struct host_qpair *qpair = &ctrlr->admin.qpair;
	uint64_t now = host_ctrlr_now(ctrlr);
	uint64_t due = ctrlr->disable_deadline ? ctrlr->disable_deadline : NEVER;

	if (host_ctrlr_is_open(ctrlr)) {
		host_admin_flush(&ctrlr->admin, now);
		due = check_admin_timeout(ctrlr);
	}
	if (qpair->queue)
		due = host_min(due, host_qpair_arm(qpair, ctrlr->poller.loop->epoll_fd, &ctrlr->poller, now));
	return due;
}
