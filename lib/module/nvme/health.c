/* A worker reads the SMART log, since the library's admin commands block. */
#include "module/nvme/health.h"

#include <stdlib.h>

#include "control/result.h"
#include "module/nvme/listing.h"
#include "module/nvme/path.h"
#include "nvme/command.h"
#include "nvme/log.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/library_error.h"

#define ZERO_CELSIUS 273
#define DWORDS_SHIFT 16 /* In CDW10 of Get Log Page. */

struct reading {
	struct work work;
	struct call *call;
	struct bdev_nvme *nvme;
	struct nvme_log_smart log;
	struct heddle_error error;
};

static void read_log(struct work *work)
{
	struct reading *reading = container_of(work, struct reading, work);
	struct heddle_command command = {
		.opcode = NVME_ADMIN_GET_LOG_PAGE,
		.nsid = NVME_NSID_ALL,
		.cdw10 = NVME_LOG_SMART | (sizeof(reading->log) / 4 - 1) << DWORDS_SHIFT,
	};

	heddle_controller_admin(reading->nvme->handle, &command, &reading->log, sizeof(reading->log), NULL,
				&reading->error);
}

/* JSON's integers end at 2^63 here. */
static json_int_t count_of(struct nvme_le128 count)
{
	return from_le64(count.high) ? INT64_MAX : (json_int_t)MIN(from_le64(count.low), INT64_MAX);
}

static json_t *describe(const struct nvme_log_smart *log)
{
	const struct {
		const char *name;
		json_int_t value;
	} members[] = {
		{ "critical_warning", log->critical_warning },
		{ "temperature_celsius", from_le16(log->composite_temperature) - ZERO_CELSIUS },
		{ "available_spare_percentage", log->available_spare },
		{ "available_spare_threshold_percentage", log->available_spare_threshold },
		{ "percentage_used", log->percentage_used },
		{ "data_units_read", count_of(log->data_units_read) },
		{ "data_units_written", count_of(log->data_units_written) },
		{ "host_read_commands", count_of(log->host_read_commands) },
		{ "host_write_commands", count_of(log->host_write_commands) },
		{ "controller_busy_time", count_of(log->controller_busy_time) },
		{ "power_cycles", count_of(log->power_cycles) },
		{ "power_on_hours", count_of(log->power_on_hours) },
		{ "unsafe_shutdowns", count_of(log->unsafe_shutdowns) },
		{ "media_errors", count_of(log->media_errors) },
		{ "num_err_log_entries", count_of(log->error_log_entries) },
		{ "warning_temperature_time_minutes", from_le32(log->warning_temperature_time) },
		{ "critical_composite_temperature_time_minutes", from_le32(log->critical_temperature_time) },
	};
	json_t *health = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		json_object_set_new(health, members[i].name, json_integer(members[i].value));
	/* SPDK repeats this member for each sensor, so its clients see the last. */
	for (size_t i = 0; i < ARRAY_SIZE(log->temperature_sensors); i++) {
		if (from_le16(log->temperature_sensors[i]))
			json_object_set_new(
				health, "temperature_sensor_celsius",
				json_integer(from_le16(log->temperature_sensors[i]) - ZERO_CELSIUS));
	}
	return health;
}

static void answer(struct call *call, const struct reading *reading)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	struct heddle_path_info path = { .size = sizeof(path) };
	struct nvme_transport_id id;
	struct error ignored;

	heddle_controller_get_info(reading->nvme->handle, &info);
	heddle_path_get_info(reading->nvme->handle, 0, NULL, &path);
	nvme_transport_id_parse(&id, path.transport, &ignored);
	call_return(call, json_object());
	nvme_put_product(call->result, &info);
	put_string(call->result, "traddr", id.address.traddr);
	json_object_update_new(call->result, describe(&reading->log));
}

static void log_read(struct work *work)
{
	struct reading *reading = container_of(work, struct reading, work);
	struct call *call = reading->call;

	if (reading->error.code)
		error_from_library(&call->error, &reading->error);
	else
		answer(call, reading);
	call_done(call, reading->error.code ? &call->error : NULL);
	bdev_nvme_release(reading->nvme);
	free(reading);
}

/* Only a reset takes a command back. */
static void cancel(struct call *call)
{
	heddle_controller_reset_start(((struct reading *)call->context)->nvme->handle, NULL, NULL, NULL);
}

int nvme_get_health(struct call *call)
{
	struct bdev_nvme *nvme;

	if (nvme_lookup_controller(call, -ENODEV, &nvme) < 0)
		return call->error.code;

	struct reading *reading = calloc(1, sizeof(*reading));

	if (!reading)
		return error_set_errno(&call->error, -ENOMEM, "cannot read the log");
	reading->call = call;
	reading->nvme = nvme;
	call->context = reading;
	call->cancel = cancel;
	bdev_nvme_hold(nvme);
	work_submit(runtime_control(), &reading->work, read_log, log_read);
	return CALL_ASYNC;
}
