/* The Connect command, and the decision to authenticate. */
#include "host/qpair/connect.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

static int send_connect(struct host_connect *connect, struct host_qpair *qpair, struct error *error)
{
	struct nvme_connect_data *data = calloc(1, sizeof(*data));
	uint64_t keep_alive = qpair->id == 0 ? connect->settings->keep_alive : 0;

	if (!data)
		return error_set(error, -ENOMEM, "no memory for Connect");
	connect->data = data;
	memcpy(data->hostid, connect->settings->host_id, sizeof(data->hostid));
	data->cntlid = to_le16(connect->controller_id);
	text_copy(data->subnqn, sizeof(data->subnqn), connect->settings->endpoint.id.subnqn);
	text_copy(data->hostnqn, sizeof(data->hostnqn), connect->settings->endpoint.host_nqn);

	struct nvme_command command = {
		.opcode = NVME_OPCODE_FABRICS,
		.fctype = NVME_FABRICS_CONNECT,
		.connect = { .qid = to_le16(qpair->id),
			     .sqsize = to_le16((uint16_t)qpair->queue->depth),
			     /* The queue counts its commands, and never reads SQHD. This saves a read its
				response. */
			     .cattr = NVME_CATTR_DISABLE_SQ_FLOW,
			     .kato = to_le32((uint32_t)(keep_alive / MILLISECOND)) },
	};

	host_qpair_send_one(qpair, &command, (struct iovec){ data, sizeof(*data) });
	return 0;
}

static int explain_refusal(const struct host_request *request, const struct host_connect *connect,
			   struct error *error)
{
	enum nvme_status status = nvme_status_code(request->status);
	uint64_t field = request->result & (NVME_CONNECT_IPO | NVME_CONNECT_IATTR_DATA);

	if (status == NVME_STATUS_CONNECT_INVALID_HOST)
		return error_set(error, -EACCES,
				 "the target does not admit host %s: add it to the subsystem's hosts",
				 connect->settings->endpoint.host_nqn);
	if (status != NVME_STATUS_CONNECT_INVALID_PARAMETERS)
		return error_set(error, -ECONNREFUSED, "the target refused Connect: %s",
				 nvme_fabrics_status_name(status));
	if (field == (NVME_CONNECT_IATTR_DATA | offsetof(struct nvme_connect_data, subnqn)))
		return error_set(error, -ENOENT,
				 "the target has no such subsystem at this address: check subnqn");
	return error_set(error, -ECONNREFUSED, "the target refused Connect: %s, at byte %u of the %s",
			 nvme_fabrics_status_name(status), (unsigned int)(field & NVME_CONNECT_IPO),
			 field & NVME_CONNECT_IATTR_DATA ? "data" : "command");
}

static int authenticate(struct host_connect *connect, struct host_qpair *qpair, struct error *error)
{
	int result = host_auth_poll(connect->auth, qpair, error);

	if (result == 0) {
		host_auth_free(&connect->auth);
		connect->is_authenticated = true;
	}
	return result;
}

static int begin_authentication(struct host_connect *connect, struct host_qpair *qpair, struct error *error)
{
	const struct host_settings *settings = connect->settings;
	bool is_asked = connect->result & NVME_CONNECT_AUTHREQ_ATR;

	if (connect->result & NVME_CONNECT_AUTHREQ_ASCR)
		return error_set(error, -EOPNOTSUPP,
				 "the target requires secure channel concatenation, which libheddle lacks");
	if (is_asked && !settings->dhchap.host_key.type)
		return error_set(error, -ENOKEY,
				 "the target requires authentication of host %s: give dhchap_key",
				 connect->settings->endpoint.host_nqn);
	/* With a controller key we authenticate unasked, since an impostor would not ask. */
	if (!is_asked && (!settings->dhchap.controller_key.type || settings->authenticates_only_if_asked))
		return 0;
	if (host_auth_create(connect->poller, settings, &settings->dhchap, &connect->auth, error) < 0)
		return error->code;
	return authenticate(connect, qpair, error);
}

static int await_connect(struct host_connect *connect, struct host_qpair *qpair, struct error *error)
{
	int result = qpair->transport->poll(qpair->queue, error);
	struct host_request *request = host_qpair_reap(qpair);

	if (!request)
		return result < 0 ? result : -EINPROGRESS;
	free(connect->data);
	connect->data = NULL;
	connect->result = request->result;
	if (nvme_status_code(request->status) != NVME_STATUS_SUCCESS)
		return explain_refusal(request, connect, error);
	return result < 0 ? result : begin_authentication(connect, qpair, error);
}

int host_connect_poll(struct host_connect *connect, struct host_qpair *qpair, struct error *error)
{
	if (!qpair->requests) {
		int result = host_qpair_connect_transport(qpair, error);

		if (result < 0 || !host_transport_is_fabrics(qpair->transport))
			return result;
		if (send_connect(connect, qpair, error) < 0)
			return error->code;
	}
	return connect->auth ? authenticate(connect, qpair, error) : await_connect(connect, qpair, error);
}

void host_connect_release(struct host_connect *connect)
{
	host_auth_free(&connect->auth);
	free(connect->data);
	*connect = (struct host_connect){ 0 };
}
