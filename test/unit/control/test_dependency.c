/* Dependencies that no built-in method can set up: on a bdev that no call made, and on a list of bdevs. */
#include "../bdev/rig.h"

#include "control/dispatch.h"
#include "control/methods/methods.h"
#include "control/restore.h"
#include "module/error.h"
#include "module/table.h"

static unsigned int groups_created;

static int make_group_key(struct call *call)
{
	return call_set_key(call, "group\tone");
}

static const json_t *group_members(const json_t *params)
{
	return json_object_get(json_object_get(params, "options"), "members");
}

static int create_group(struct call *call)
{
	for (size_t i = 0; i < json_array_size(group_members(call->params)); i++)
		call->lacks_base |=
			!bdev_find(json_string_value(json_array_get(group_members(call->params), i)));
	groups_created += !call->lacks_base;
	return 0;
}

static int start(void **state)
{
	static const struct object_kind kind = { "bdev", STAGE_BDEV_SETTING, .make_key = make_group_key,
						 .bases = group_members, .waits_for_bases = true };
	static const struct handler handlers[] = {
		{ "group_create", EFFECT_CREATE, &kind, .run = create_group }, { 0 }
	};
	static const struct param params[] = { { .name = "options", .type = TYPE_OBJECT }, { 0 } };
	static const struct method methods[] = { { .name = "group_create", .params = params }, { 0 } };
	struct error error;

	dependencies_init();
	restore_init();
	if (rig_start(state) != 0)
		return -1;
	rig_settle();
	for (struct module *const *module = builtin_modules; *module; module++) {
		if (module_register(*module, &error) < 0)
			return -1;
	}
	return methods_register(&error) || registry_add(handlers, methods, &error);
}

static int stop(void **state)
{
	restore_stop();
	objects_clear();
	registry_clear();
	modules_unregister();
	return rig_stop(state);
}

static void note_result(struct call *call, int result)
{
	*(int *)call->finished_context = result;
}

/* Takes over `params`. */
static int rpc(const char *method, json_t *params)
{
	struct error error;
	int result = 1;

	dispatch_call(call_new(registry_find(method, &error), note_result, &result), params);
	rig_until(result <= 0);
	json_decref(params);
	return result;
}

static void create_null(const char *name)
{
	assert_int_equal(rpc("bdev_null_create",
			     json_pack("{s:s, s:i, s:i}", "name", name, "num_blocks", 8, "block_size", 512)),
			 0);
}

static void a_bdev_that_no_call_made_can_be_used_and_passes_a_deletion_on(void **state)
{
	struct error error;
	struct bdev *unowned;

	create_null("disk");
	assert_int_equal(
		rpc("bdev_split_create", json_pack("{s:s, s:i}", "base_bdev", "EE_disk", "split_count", 1)),
		0);
	assert_int_equal(bdev_error_create(bdev_find("disk"), &(struct uuid){ 0 }, &unowned, &error), 0);
	rig_until(bdev_find("EE_diskp0"));
	assert_int_equal(
		rpc("bdev_set_qos_limit", json_pack("{s:s, s:i}", "name", "EE_disk", "rw_ios_per_sec", 1000)),
		0);
	assert_non_null(object_saved_params("limits\tEE_disk"));
	assert_int_equal(rpc("bdev_null_delete", json_pack("{s:s}", "name", "disk")), 0);
	assert_null(object_saved_params("limits\tEE_disk"));
	assert_null(object_saved_params("split\tEE_disk"));
}

static void an_object_waits_for_all_of_its_bases_and_is_deleted_with_any(void **state)
{
	assert_int_equal(
		rpc("group_create", json_pack("{s:{s:[s, s, s]}}", "options", "members", "a", "b", "c")), 0);
	create_null("c");
	create_null("a");
	assert_int_equal(groups_created, 0);
	create_null("b");
	assert_int_equal(groups_created, 1);
	assert_non_null(object_saved_params("group\tone"));
	assert_int_equal(rpc("bdev_null_delete", json_pack("{s:s}", "name", "c")), 0);
	assert_null(object_saved_params("group\tone"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_bdev_that_no_call_made_can_be_used_and_passes_a_deletion_on),
		rig_test(an_object_waits_for_all_of_its_bases_and_is_deleted_with_any),
	};

	return cmocka_run_group_tests(tests, start, stop);
}
