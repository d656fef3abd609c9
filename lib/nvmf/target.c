/* Start and stop of the target. */
#include "nvmf/target.h"

#include <string.h>

#include "nvme/identify.h"
#include "nvmf/discovery.h"
#include "nvmf/group.h"
#include "nvmf/host_stats.h"
#include "nvmf/loopback.h"
#include "nvmf/port.h"
#include "nvmf/scheduler.h"
#include "nvmf/subsystem.h"
#include "util/defaults.h"
#include "util/uuid.h"

static struct {
	struct target_options options;
	struct nvme_instance instance;
	bool is_draining;
	struct task settle;
	done_fn *stopped;
	void *context;
} target;

struct target_options target_default_options(void)
{
	return (struct target_options){
		.max_subsystems = TARGET_DEFAULT_MAX_SUBSYSTEMS,
		.dhchap_hashes = AUTH_ALL_HASHES,
		.dhchap_groups = AUTH_ALL_GROUPS,
	};
}

const struct target_options *target_options(void)
{
	return &target.options;
}

const struct nvme_instance *target_instance(void)
{
	return &target.instance;
}

void target_set_instance(const uint8_t uuid[16])
{
	memcpy(target.instance.uuid, uuid, sizeof(target.instance.uuid));
}

int target_start(const struct target_options *options, struct error *error)
{
	struct uuid instance = uuid_random();

	target.instance = (struct nvme_instance){ .signature = NVME_INSTANCE_SIGNATURE };
	target_set_instance(instance.bytes);
	target.options = *options;
	loopback_prepare();
	if (groups_create(options, error) < 0)
		return error->code;
	if (subsystems_start(error) < 0) {
		groups_free();
		return error->code;
	}
	return 0;
}

static void report_stopped(void)
{
	target.stopped(target.context, NULL);
}

static void stop_groups(void)
{
	groups_stop(report_stopped);
}

static void settle(struct task *task)
{
	if (!target.is_draining || !subsystems_are_gone() || !ports_are_gone())
		return;
	target.is_draining = false;
	referrals_clear();
	host_stats_clear();
	keyring_clear();
	transports_stop(stop_groups);
}

void target_settle(void)
{
	target.settle.run = settle;
	reactor_defer(runtime_control(), &target.settle);
}

void target_stop(done_fn *done, void *context)
{
	target.stopped = done;
	target.context = context;
	target.is_draining = true;
	scheduler_stop();
	subsystems_stop();
}
