/* The library on SSDs that are slow, hang, have quirks, or cannot be told apart by their identifiers. */
#include "unit.h"

#include <errno.h>

#include <heddle/heddle.h>

#include "ssd_model.h"

#define STEP (10 * MILLISECOND)
#define CAP_TO (20 * SECOND)
#define FIRST "trtype:PCIe traddr:0000:01:00.0"
#define SECOND_SSD "trtype:PCIe traddr:0000:02:00.0"
#define BUFFER_SIZE (256 * KIB)

static struct model_ssd *const ssd = &model_ssds[0];
static struct model_ssd *const other = &model_ssds[1];

static struct {
	struct heddle_context *context;
	struct heddle_controller *controller;
	struct heddle_queue *queue;
	struct heddle_error error; /* Of the last operation. */
	bool is_done;
	uint64_t deadline;
} rig;

static _Alignas(NVME_PAGE_SIZE) char buffer[BUFFER_SIZE];

static void step(void)
{
	assert_true(clock_now() < rig.deadline);
	heddle_context_service(rig.context);
	model_advance(STEP);
}

static void note_end(void *user, const struct heddle_error *error)
{
	rig.error = error ? *error : (struct heddle_error){ 0 };
	rig.is_done = true;
}

static int await(int started)
{
	assert_int_equal(started, 0);
	for (rig.is_done = false; !rig.is_done;)
		step();
	return rig.error.code;
}

static int start_connecting(void)
{
	return heddle_connect_start(rig.context, FIRST, NULL, note_end, NULL, &rig.controller, NULL);
}

static void attach(void)
{
	assert_int_equal(await(start_connecting()), 0);
}

static int reset(void)
{
	return await(heddle_controller_reset_start(rig.controller, note_end, NULL, NULL));
}

static int add_path(void)
{
	return await(heddle_path_add_start(rig.controller, SECOND_SSD, NULL, note_end, NULL, NULL));
}

static int disconnect(void)
{
	heddle_queue_destroy(rig.queue);
	heddle_disconnect_start(rig.controller, note_end, NULL);
	rig.queue = NULL;
	rig.controller = NULL;
	return await(0);
}

static void submit_write(uint64_t offset, uint64_t length)
{
	struct heddle_queue_options options = { .size = sizeof(options), .flags = HEDDLE_QUEUE_NO_WAIT };
	struct heddle_io io = { .op = HEDDLE_OP_WRITE,
				.ns = heddle_namespace_find(rig.controller, 1),
				.offset = offset,
				.length = length,
				.buffer = buffer };

	if (!rig.queue)
		assert_int_equal(heddle_queue_create(rig.controller, &options, &rig.queue, NULL), 0);
	assert_int_equal(heddle_queue_submit(rig.queue, &io), 0);
}

static int await_write(void)
{
	struct heddle_completion completion;

	while (heddle_queue_poll(rig.queue, &completion, 1) == 0)
		step();
	return completion.error;
}

static void write_at(uint64_t offset, uint64_t length)
{
	submit_write(offset, length);
	assert_int_equal(await_write(), 0);
}

static int set_up(void **state)
{
	struct heddle_context_options options = { .size = sizeof(options),
						  .flags = HEDDLE_CONTEXT_NO_THREAD };
	struct heddle_region *region;

	model_init();
	memset(&rig, 0, sizeof(rig));
	rig.deadline = clock_now() + 1000 * SECOND;
	assert_int_equal(heddle_context_create(&options, &rig.context, NULL), 0);
	return heddle_region_register(rig.context, buffer, sizeof(buffer), &region, NULL);
}

static int tear_down(void **state)
{
	rig.deadline = clock_now() + 1000 * SECOND;
	if (rig.controller)
		disconnect();
	heddle_context_destroy(rig.context);
	return 0;
}

/* Shutdown */

static void an_ssd_that_states_no_time_may_take_9_s_to_shut_down(void **state)
{
	ssd->shutdown_time = 9 * SECOND;
	attach();
	assert_int_equal(disconnect(), 0);
	assert_int_equal(ssd->finished_shutdowns, 1);
}

static void an_ssd_gets_the_time_that_it_states_to_shut_down(void **state)
{
	ssd->shutdown_time = 40 * SECOND;
	ssd->identify.rtd3e = to_le32(40 * SECOND / MICROSECOND);
	attach();
	assert_int_equal(disconnect(), 0);
	assert_int_equal(ssd->finished_shutdowns, 1);
}

static void a_shutdown_that_does_not_finish_is_reported(void **state)
{
	ssd->shutdown_time = NEVER;
	attach();
	assert_int_equal(disconnect(), -ETIMEDOUT);
	assert_contains(rig.error.message, "0000:01:00.0: its shutdown did not finish in 10 s");
	assert_false(ssd->is_bus_master);
}

/* Enabling and resetting */

static void crto_extends_the_time_to_become_ready(void **state)
{
	ssd->cap |= NVME_CAP_CRWMS;
	ssd->crto = 400;
	ssd->enable_time = 190 * SECOND;
	attach();
}

static void a_crto_below_cap_to_does_not_shorten_it(void **state)
{
	ssd->cap |= NVME_CAP_CRWMS;
	ssd->crto = 1;
	ssd->enable_time = CAP_TO - SECOND;
	attach();
}

static void an_enable_finishes_before_the_controller_is_disabled(void **state)
{
	ssd->enable_time = 15 * SECOND;
	assert_int_equal(heddle_connect_start(rig.context, FIRST, NULL, NULL, NULL, &rig.controller, NULL),
			 0);
	while (!ssd->configuration)
		step();
	disconnect();
	assert_false(ssd->configuration & NVME_CC_EN);
	assert_int_equal(ssd->interrupted_enables, 0);
	assert_int_equal(ssd->function_resets, 0);
}

static void a_controller_may_take_cap_to_to_stop(void **state)
{
	ssd->disable_time = CAP_TO - SECOND;
	attach();
	assert_int_equal(reset(), 0);
	assert_int_equal(ssd->function_resets, 0);
}

/* A CAP.TO of 100 s outlasts the loss timeout. */
static void a_hung_controller_gets_a_function_level_reset_and_the_write_is_done_again(void **state)
{
	ssd->cap = (ssd->cap & ~NVME_CAP_TO) | nvme_field(NVME_CAP_TO, 200);
	attach();
	write_at(0, 512);
	ssd->is_hung = true;
	submit_write(0, 512);

	unsigned int interrupts = ssd->interrupts;

	assert_int_equal(await_write(), 0);
	assert_int_equal(ssd->function_resets, 1);
	assert_int_equal(ssd->io_commands, 2);
	assert_true(ssd->interrupts > interrupts);
}

static bool is_path_live(void)
{
	struct heddle_path_info info = { .size = sizeof(info) };

	assert_int_equal(heddle_path_get_info(rig.controller, 0, NULL, &info), 0);
	assert_int_not_equal(info.state, HEDDLE_PATH_LOST);
	return info.state == HEDDLE_PATH_LIVE;
}

/* A command times out, the first enable hangs, and the second takes longer than the loss timeout. */
static void a_slow_controller_is_tried_again_after_its_function_level_reset(void **state)
{
	ssd->cap = (ssd->cap & ~NVME_CAP_TO) | nvme_field(NVME_CAP_TO, 240);
	attach();
	write_at(0, 512);
	ssd->is_hung = true;
	submit_write(0, 512);
	while (is_path_live()) {
		heddle_queue_poll(rig.queue, &(struct heddle_completion){ 0 }, 1);
		step();
	}
	ssd->is_hung = false;
	ssd->enable_time = NEVER;
	while (!is_path_live()) {
		heddle_queue_poll(rig.queue, &(struct heddle_completion){ 0 }, 1);
		if (ssd->function_resets)
			ssd->enable_time = 100 * SECOND;
		step();
	}
	assert_int_equal(ssd->function_resets, 1);
}

static void a_controller_that_stays_hung_is_given_up(void **state)
{
	struct heddle_path_info info = { .size = sizeof(info) };

	attach();
	write_at(0, 512);
	ssd->is_hung = ssd->stays_hung = true;
	submit_write(0, 512);
	assert_int_not_equal(await_write(), 0);
	for (; info.state != HEDDLE_PATH_LOST; step())
		assert_int_equal(heddle_path_get_info(rig.controller, 0, NULL, &info), 0);
}

static void a_controller_that_was_left_hung_can_be_attached(void **state)
{
	attach();
	ssd->is_hung = ssd->stays_hung = true;
	disconnect();
	ssd->stays_hung = false;
	attach();
	assert_int_equal(ssd->function_resets, 2);
}

static void a_controller_that_does_not_become_ready_gets_a_function_level_reset(void **state)
{
	ssd->is_hung = true;
	assert_int_equal(await(start_connecting()), -ETIMEDOUT);
	disconnect();
	assert_int_equal(ssd->function_resets, 1);
	attach();
}

static void a_controller_that_no_reset_stops_is_cut_off_and_explained(void **state)
{
	attach();
	ssd->is_hung = true;
	ssd->reset_result = -EOPNOTSUPP;
	assert_int_equal(reset(), -EIO);
	assert_contains(rig.error.message, "a function-level reset failed: Operation not supported");
	assert_false(ssd->is_bus_master);
	ssd->reset_result = 0;
	assert_int_equal(reset(), 0);
}

/* Paths */

static void make_two_ports(void)
{
	ssd->identify.cmic = other->identify.cmic = NVME_CMIC_MULTI_CONTROLLER;
	ssd->ns.nmic = other->ns.nmic = NVME_NMIC_SHARED;
	other->identify.cntlid = to_le16(1);
}

static void expect_refusal(const char *reason)
{
	attach();
	assert_int_equal(add_path(), -EXDEV);
	assert_contains(rig.error.message, reason);
	write_at(0, 512);
	assert_int_equal(other->io_commands, 0);
}

static void a_write_moves_to_the_other_port_only_when_the_hung_one_is_reset(void **state)
{
	make_two_ports();
	attach();
	assert_int_equal(add_path(), 0);
	write_at(0, 512);
	ssd->is_hung = true;
	ssd->enable_time = 5 * SECOND;
	submit_write(0, 512);
	assert_int_equal(await_write(), 0);
	assert_int_equal(other->io_commands, 1);
	assert_true(ssd->reset_ended > 0);
}

static void another_serial_number_is_another_ssd(void **state)
{
	make_two_ports();
	other->identify.sn[0] = 'x';
	expect_refusal("not the same SSD as 0000:01:00.0, since their serial numbers differ");
}

static void an_ssd_of_one_controller_has_no_second_path(void **state)
{
	make_two_ports();
	ssd->identify.cmic = other->identify.cmic = 0;
	expect_refusal("CMIC");
}

static void the_same_controller_id_is_another_ssd(void **state)
{
	make_two_ports();
	other->identify.cntlid = ssd->identify.cntlid;
	expect_refusal("same controller ID");
}

static void private_namespaces_are_not_joined(void **state)
{
	make_two_ports();
	ssd->ns.nmic = other->ns.nmic = 0;
	expect_refusal("namespace 1 is private");
}

/* Quirks. Each test first shows what happens to an SSD that is not in the table. */

static void attach_as(uint16_t vendor_id, uint16_t device_id)
{
	disconnect();
	ssd->vendor_id = vendor_id;
	ssd->device_id = device_id;
	ssd->io_commands = ssd->sgl_commands = 0;
	attach();
}

static bool can_write_zeroes(void)
{
	struct heddle_namespace_info info = { .size = sizeof(info) };

	heddle_namespace_get_info(heddle_namespace_find(rig.controller, 1), &info);
	return info.flags & HEDDLE_NAMESPACE_CAN_WRITE_ZEROES;
}

static void a_pm1725_is_left_alone_for_2_s_after_a_disable(void **state)
{
	attach();
	ssd->silent_time = 2300 * MILLISECOND;
	assert_int_equal(reset(), -ENODEV);
	model_advance(ssd->silent_time);
	attach_as(0x144d, 0xa821);
	assert_int_equal(reset(), 0);
}

static void a_pm1725a_gets_no_write_zeroes_but_its_neighbours_in_the_table_do(void **state)
{
	attach();
	assert_true(can_write_zeroes());
	attach_as(0x144d, 0xa822);
	assert_false(can_write_zeroes());
	attach_as(0x144d, 0xa821);
	assert_true(can_write_zeroes());
	attach_as(0x8086, 0xa822);
	assert_true(can_write_zeroes());
}

static void io_to_a_p4500_is_cut_at_its_stripes(void **state)
{
	ssd->identify.vs[3] = 5;
	attach();
	write_at(124 * KIB, 136 * KIB);
	assert_int_equal(ssd->io_commands, 1);
	attach_as(0x8086, 0x0a54);
	write_at(124 * KIB, 136 * KIB);
	assert_int_equal(ssd->io_commands, 3);
	write_at(128 * KIB, 128 * KIB);
	assert_int_equal(ssd->io_commands, 4);
}

static void no_huawei_ssd_gets_an_sgl(void **state)
{
	attach();
	write_at(0, 64 * KIB);
	assert_int_equal(ssd->sgl_commands, 1);
	attach_as(0x19e5, 0x3754);
	write_at(0, 64 * KIB);
	assert_int_equal(ssd->sgl_commands, 0);
}

static void an_sm2263_is_not_asked_for_its_descriptor_list(void **state)
{
	ssd->fails_descriptor_list = true;
	assert_int_equal(await(start_connecting()), -EIO);
	attach_as(0x126f, 0x2263);
}

/* Interrupts */

/* A thread that polls with success so often, and then prepares to sleep. Returns the writes of the mask. */
static unsigned int run_bursts(unsigned int count, unsigned int polls)
{
	ssd->mask_writes = 0;
	for (unsigned int burst = 0; burst < count; burst++) {
		for (unsigned int i = 0; i < polls; i++)
			write_at(0, 512);
		submit_write(0, 512);
		heddle_queue_send(rig.queue);
		heddle_queue_arm(rig.queue);
		assert_int_equal(await_write(), 0);
	}
	return ssd->mask_writes;
}

static void a_mask_that_is_slow_to_write_is_set_only_for_long_bursts(void **state)
{
	attach();
	assert_int_equal(run_bursts(20, 40), 40);
	ssd->mask_time = 100 * MICROSECOND;
	assert_int_equal(run_bursts(20, 40), 4);
	assert_int_equal(run_bursts(5, 250), 10);
	ssd->mask_time = 0;
	run_bursts(1, 250);
	assert_int_equal(run_bursts(20, 40), 40);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_ssd_that_states_no_time_may_take_9_s_to_shut_down),
		TEST(an_ssd_gets_the_time_that_it_states_to_shut_down),
		TEST(a_shutdown_that_does_not_finish_is_reported),
		TEST(crto_extends_the_time_to_become_ready),
		TEST(a_crto_below_cap_to_does_not_shorten_it),
		TEST(an_enable_finishes_before_the_controller_is_disabled),
		TEST(a_controller_may_take_cap_to_to_stop),
		TEST(a_hung_controller_gets_a_function_level_reset_and_the_write_is_done_again),
		TEST(a_controller_that_was_left_hung_can_be_attached),
		TEST(a_controller_that_does_not_become_ready_gets_a_function_level_reset),
		TEST(a_slow_controller_is_tried_again_after_its_function_level_reset),
		TEST(a_controller_that_stays_hung_is_given_up),
		TEST(a_controller_that_no_reset_stops_is_cut_off_and_explained),
		TEST(a_write_moves_to_the_other_port_only_when_the_hung_one_is_reset),
		TEST(another_serial_number_is_another_ssd),
		TEST(an_ssd_of_one_controller_has_no_second_path),
		TEST(the_same_controller_id_is_another_ssd),
		TEST(private_namespaces_are_not_joined),
		TEST(a_pm1725_is_left_alone_for_2_s_after_a_disable),
		TEST(a_pm1725a_gets_no_write_zeroes_but_its_neighbours_in_the_table_do),
		TEST(io_to_a_p4500_is_cut_at_its_stripes),
		TEST(no_huawei_ssd_gets_an_sgl),
		TEST(an_sm2263_is_not_asked_for_its_descriptor_list),
		TEST(a_mask_that_is_slow_to_write_is_set_only_for_long_bursts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
