/* Names of NVMe/TCP's fatal errors. */
#include "tcp/pdu.h"

#include "util/macros.h"

const char *tcp_fes_name(unsigned int status)
{
	static const char *const names[] = {
		[NVME_TCP_FES_INVALID_HEADER_FIELD] = "Invalid PDU Header Field",
		[NVME_TCP_FES_PDU_SEQUENCE_ERROR] = "PDU Sequence Error",
		[NVME_TCP_FES_HEADER_DIGEST_ERROR] = "Header Digest Error",
		[NVME_TCP_FES_DATA_OUT_OF_RANGE] = "Data Transfer Out of Range",
		[NVME_TCP_FES_DATA_LIMIT_EXCEEDED] = "Data Transfer Limit Exceeded",
		[NVME_TCP_FES_UNSUPPORTED_PARAMETER] = "Unsupported Parameter",
	};

	return status < ARRAY_SIZE(names) && names[status] ? names[status] : "an unknown fatal error";
}
