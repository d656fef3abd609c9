/* The check of a name for a subsystem or a host. */
#include "nvme/nqn.h"

#include <errno.h>
#include <string.h>

#include "util/text.h"

int nvme_nqn_check_text(const char *nqn, struct error *error)
{
	char shown[NVME_NQN_SIZE];

	if (strnlen(nqn, NVME_NQN_SIZE) > NVME_NQN_MAX_LENGTH)
		return error_set(error, -EINVAL, "the NQN is longer than %d bytes", NVME_NQN_MAX_LENGTH);
	if (text_is_printable(nqn))
		return 0;
	text_escape(shown, sizeof(shown), nqn);
	return error_set(error, -EINVAL, "NQN '%s' has a control character or is not UTF-8", shown);
}

int nvme_nqn_check(const char *nqn, struct error *error)
{
	if (nqn[0] == '\0')
		return error_set(error, -EINVAL,
				 "the NQN is empty: give one such as nqn.2016-06.io.spdk:cnode1");
	return nvme_nqn_check_text(nqn, error);
}
