/* The check of an NVMe Qualified Name's form (NVMe 2.0 base, section 4.5). */
#include "nvme/nqn.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "util/text.h"

static bool has_nqn_form(const char *nqn)
{
	static const char form[] = "nqn.####-##.";

	for (size_t i = 0; form[i]; i++) {
		if (form[i] == '#' ? !isdigit((unsigned char)nqn[i]) : nqn[i] != form[i])
			return false;
	}
	return nqn[strlen(form)] != '\0';
}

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
	if (nvme_nqn_check_text(nqn, error) < 0)
		return error->code;
	if (!has_nqn_form(nqn))
		return error_set(error, -EINVAL,
				 "'%s' is not an NQN: write nqn.YYYY-MM.DOMAIN:NAME, such as "
				 "nqn.2016-06.io.spdk:cnode1",
				 nqn);
	return 0;
}
