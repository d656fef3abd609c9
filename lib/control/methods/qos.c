/* Rate limits of bdevs, groups of bdevs, and hosts. */
#include "control/methods/qos.h"

#include "bdev/throttle.h"
#include "control/call.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"
#include "nvmf/host_stats.h"

#define GROUP_KEY "qos_group\t%s"

/* By enum qos_rate. */
static const struct {
	const char *name;
	uint64_t unit;
} rates[QOS_RATES] = {
	{ "rw_ios_per_sec", 1 },
	{ "rw_mbytes_per_sec", MIB },
	{ "r_mbytes_per_sec", MIB },
	{ "w_mbytes_per_sec", MIB },
};

json_t *qos_describe_rates(const struct qos_settings *settings)
{
	json_t *limits = json_object();

	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++)
		put_number(limits, rates[rate].name, settings->rates[rate] / rates[rate].unit);
	return limits;
}

static struct qos_settings read_settings(const json_t *saved)
{
	struct qos_settings settings = { .burst =
						 (uint64_t)param_number(saved, "burst_ms", 0) * MILLISECOND };

	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++)
		settings.rates[rate] = (uint64_t)param_number(saved, rates[rate].name, 0) * rates[rate].unit;
	return settings;
}

static int check_any_is_given(struct call *call)
{
	if (json_object_size(call->params) > 1)
		return 0;
	return error_set(&call->error, -EINVAL, "no limit is given: name one of %s, %s, %s and %s",
			 rates[0].name, rates[1].name, rates[2].name, rates[3].name);
}

static int explain(struct call *call, int result)
{
	return result < 0 ? error_set_errno(&call->error, result, "cannot set the rate limit") : 0;
}

/* Bdevs */

static const char *group_of(const json_t *params)
{
	const char *name = param_string(params, "group");

	return name && *name ? name : NULL;
}

static int make_bdev_key(struct call *call)
{
	return call_set_key(call, "limits\t%s", param_resolve_bdev(call->params, "name"));
}

static const json_t *limited_bdev(const json_t *params)
{
	return json_object_get(params, "name");
}

static int check_bdev_limit(struct call *call)
{
	const char *group = group_of(call->params);
	char key[KEY_SIZE];

	if (!group)
		return check_any_is_given(call);
	snprintf(key, sizeof(key), GROUP_KEY, group);
	if (object_find(key))
		return 0;
	return error_set(&call->error, -ENOENT, "there is no group '%s'; heddle_qos_set_group makes it",
			 group);
}

static int set_bdev_limit(struct call *call)
{
	struct qos_settings settings = read_settings(call->saved);
	struct bdev *bdev;

	if (bdev_lookup(param_string(call->saved, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return explain(call, bdev_set_qos(bdev, &settings, group_of(call->saved)));
}

static const struct object_kind bdev_kind = {
	.section = "bdev",
	.stage = STAGE_BDEV_SETTING,
	.make_key = make_bdev_key,
	.bases = limited_bdev,
};

/* Groups */

static int make_group_key(struct call *call)
{
	if (call_string(call, "name")[0] == '\0')
		return error_set(&call->error, -EINVAL, "a group's name must not be empty");
	return call_set_key(call, GROUP_KEY, call_string(call, "name"));
}

static int set_group_limit(struct call *call)
{
	struct qos_settings settings = read_settings(call->saved);

	return explain(call, qos_group_define(param_string(call->saved, "name"), &settings));
}

static int check_group_is_empty(struct call *call)
{
	object_for_each(object, STAGE_BDEV_SETTING) {
		const char *group =
			object->handler->kind == &bdev_kind ? group_of(object_params(object)) : NULL;

		if (group && strcmp(group, call_string(call, "name")) == 0)
			return error_set(&call->error, -EBUSY,
					 "bdev %s is in group '%s'; first give it an empty group with "
					 "bdev_set_qos_limit",
					 param_string(object_params(object), "name"), group);
	}
	return 0;
}

static int delete_group(struct call *call)
{
	qos_group_undefine(param_string(call->saved, "name"));
	return 0;
}

static const struct object_kind group_kind = { "bdev", STAGE_QOS, .make_key = make_group_key,
					       .destroy = delete_group };

/* Hosts */

static int make_host_key(struct call *call)
{
	if (nvme_nqn_check(call_string(call, "host"), &call->error) < 0)
		return call->error.code;
	return call_set_key(call, "qos_host\t%s", call_string(call, "host"));
}

static int set_host_limit(struct call *call)
{
	struct qos_settings settings = read_settings(call->saved);

	return explain(call, host_set_qos(param_string(call->saved, "host"), &settings));
}

static int delete_host_limit(struct call *call)
{
	return explain(call, host_set_qos(param_string(call->saved, "host"), qos_limit_settings(NULL)));
}

static const struct object_kind host_kind = { "nvmf", STAGE_QOS, .make_key = make_host_key,
					      .destroy = delete_host_limit };

static json_t *list_limits(const struct object_kind *kind, const char *name)
{
	json_t *limits = json_array();

	object_for_each(object, kind->stage) {
		if (object->handler->kind != kind || !object->entry)
			continue;

		const json_t *saved = object_params(object);
		struct qos_settings settings = read_settings(saved);
		json_t *entry = json_pack("{s:s}", name, param_string(saved, name));

		json_object_update_new(entry, qos_describe_rates(&settings));
		put_number(entry, "burst_ms", settings.burst / MILLISECOND);
		if (group_of(saved))
			put_string(entry, "group", group_of(saved));
		json_array_append_new(limits, entry);
	}
	return limits;
}

static int get_limits(struct call *call)
{
	return call_return(call, json_pack("{s:o, s:o, s:o}", "bdevs", list_limits(&bdev_kind, "name"),
					   "groups", list_limits(&group_kind, "name"), "hosts",
					   list_limits(&host_kind, "host")));
}

const struct handler qos_handlers[] = {
	{ "bdev_set_qos_limit", EFFECT_SET, &bdev_kind, .check = check_bdev_limit, .run = set_bdev_limit },
	{ "heddle_qos_set_group", EFFECT_SET, &group_kind, .check = check_any_is_given,
	  .run = set_group_limit },
	{ "heddle_qos_delete_group", EFFECT_DELETE, &group_kind, .check = check_group_is_empty },
	{ "heddle_qos_set_host", EFFECT_SET, &host_kind, .check = check_any_is_given, .run = set_host_limit },
	{ "heddle_qos_delete_host", EFFECT_DELETE, &host_kind, .may_be_absent = false },
	{ "heddle_qos_get_limits", .run = get_limits },
	{ 0 },
};
