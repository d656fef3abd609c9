/* Referrals to other discovery services. */
#include "control/methods/referral.h"

#include "control/call.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "nvmf/target.h"

static const char *referred_nqn(const json_t *params)
{
	const char *nqn = param_string(params, "subnqn");

	return nqn && *nqn ? nqn : NVME_DISCOVERY_NQN;
}

static int set_referral_key(struct call *call, const struct nvme_address *address, const char *nqn)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	return call_set_key(call, "referral\t%s %s", nvme_address_format(address, text), nqn);
}

static int make_referral_key(struct call *call)
{
	struct nvme_address address;

	if (param_address(call->params, "address", &address, &call->error) < 0)
		return call->error.code;
	return set_referral_key(call, &address, referred_nqn(call->params));
}

/* SPDK lets a referral be added twice. */
static int check_referral(struct call *call)
{
	bool is_same = param_boolean(object_saved_params(call->key), "secure_channel", false) ==
		       call_boolean(call, "secure_channel");

	return call->exists && is_same ? CALL_NO_CHANGE : 0;
}

static int add_referral(struct call *call)
{
	struct nvme_address address;

	if (param_address(call->saved, "address", &address, &call->error) < 0)
		return call->error.code;
	return referral_add(&address, referred_nqn(call->saved),
			    param_boolean(call->saved, "secure_channel", false), &call->error);
}

static int remove_referral(struct call *call)
{
	struct nvme_address address;

	if (param_address(call->saved, "address", &address, &call->error) < 0)
		return call->error.code;
	return referral_remove(&address, referred_nqn(call->saved), &call->error);
}

static json_t *describe_referral(struct call *call, const struct referral *referral)
{
	set_referral_key(call, &referral->address, referral->subnqn);

	json_t *address = address_as_given(&referral->address,
					   json_object_get(object_saved_params(call->key), "address"));

	return json_pack("{s:o, s:b, s:s}", "address", address, "secure_channel", referral->secure_channel,
			 "subnqn", referral->subnqn);
}

static int get_referrals(struct call *call)
{
	call_return(call, json_array());
	list_for_each(struct referral, referral, target_referrals(), link)
		json_array_append_new(call->result, describe_referral(call, referral));
	return 0;
}

static const struct object_kind referral_kind = {
	.section = "nvmf",
	.stage = STAGE_REFERRAL,
	.make_key = make_referral_key,
	.destroy = remove_referral,
};

const struct handler referral_handlers[] = {
	{ "nvmf_discovery_add_referral", EFFECT_CREATE, &referral_kind, .check = check_referral,
	  .run = add_referral, .dry_run = add_referral, FAILS_AS_INTERNAL },
	{ "nvmf_discovery_remove_referral", EFFECT_DELETE, &referral_kind, .code = RPC_INTERNAL_ERROR },
	{ "nvmf_discovery_get_referrals", .run = get_referrals },
	{ 0 },
};
