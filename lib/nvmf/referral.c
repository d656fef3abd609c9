/* The list of other discovery services to which the discovery log sends hosts. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/discovery.h"
#include "util/text.h"

static struct list referrals = LIST_INITIALIZER(referrals);

const struct list *target_referrals(void)
{
	return &referrals;
}

/* Fills in `wanted`, and finds its like. */
static int find_referral(struct referral *wanted, const struct nvme_address *address, const char *subnqn,
			 struct referral **found, struct error *error)
{
	*found = NULL;
	*wanted = (struct referral){ .address = *address };
	subnqn = subnqn ? subnqn : NVME_DISCOVERY_NQN;
	if (address->trtype == NVME_TRTYPE_PCIE)
		return error_set(error, -EINVAL, "a referral needs a TCP or RDMA address");
	if (nvme_address_normalize(&wanted->address, error) < 0 || nvme_nqn_check(subnqn, error) < 0)
		return error->code;
	text_copy(wanted->subnqn, sizeof(wanted->subnqn), subnqn);
	list_for_each(struct referral, referral, &referrals, link) {
		if (nvme_address_equal(&referral->address, &wanted->address) &&
		    strcmp(referral->subnqn, subnqn) == 0)
			*found = referral;
	}
	return 0;
}

int referral_add(const struct nvme_address *address, const char *subnqn, bool secure_channel,
		 struct error *error)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct referral *referral;
	struct referral wanted;

	if (find_referral(&wanted, address, subnqn, &referral, error) < 0)
		return error->code;
	if (referral)
		return error_set(error, -EEXIST, "there is a referral to %s at %s already", wanted.subnqn,
				 nvme_address_format(address, text));
	referral = malloc(sizeof(*referral));
	if (!referral)
		return error_set_errno(error, -ENOMEM, "cannot add a referral");
	*referral = wanted;
	referral->secure_channel = secure_channel;
	list_append(&referrals, &referral->link);
	discovery_referrals_changed();
	return 0;
}

int referral_remove(const struct nvme_address *address, const char *subnqn, struct error *error)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct referral *referral;
	struct referral wanted;

	if (find_referral(&wanted, address, subnqn, &referral, error) < 0)
		return error->code;
	if (!referral)
		return error_set(error, -ENOENT, "there is no referral to %s at %s", wanted.subnqn,
				 nvme_address_format(address, text));
	list_remove(&referral->link);
	free(referral);
	discovery_referrals_changed();
	return 0;
}

void referrals_clear(void)
{
	for (struct referral *referral; (referral = list_pop(&referrals, struct referral, link));)
		free(referral);
}
