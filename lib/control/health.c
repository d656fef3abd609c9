/* No label holds a name that a stranger chose, since each would make a new series. */
#include "control/health.h"

#include <time.h>

#include "bdev/module.h"
#include "control/http_port.h"
#include "control/object.h"
#include "control/prometheus.h"
#include "nvmf/incident.h"

static time_t started;

void health_init(void)
{
	started = time(NULL);
}

static void print_process(FILE *stream)
{
	prometheus_begin(stream, "heddle_build_info", "gauge", "Always 1, with the version as a label.");
	prometheus_sample(stream, "heddle_build_info", 1, "version", HEDDLE_BUILD_VERSION, NULL);
	prometheus_begin(stream, "heddle_start_time_seconds", "gauge",
			 "When this process started, since 1970.");
	prometheus_sample(stream, "heddle_start_time_seconds", (double)started, NULL);
}

static void print_incidents(FILE *stream)
{
	const char *name = "heddle_refusals_total";

	prometheus_begin(stream, name, "counter", "Connections of hosts that were refused.");
	prometheus_sample(stream, name, (double)incident_total(TOTAL_REFUSALS), NULL);

	name = "heddle_authentication_failures_total";
	prometheus_begin(stream, name, "counter", "Attempts with a wrong or missing key or password.");
	prometheus_sample(stream, name, (double)incident_total(TOTAL_DHCHAP_FAILURES), "method", "dhchap",
			  NULL);
	prometheus_sample(stream, name, (double)incident_total(TOTAL_TLS_FAILURES), "method", "tls", NULL);
	prometheus_sample(stream, name, (double)http_port_failed_logins(), "method", "http", NULL);

	name = "heddle_disconnects_total";
	prometheus_begin(stream, name, "counter", "I/O controllers that have ended.");
	prometheus_sample(stream, name, (double)incident_total(TOTAL_ORDERLY_DISCONNECTS), "cause", "orderly",
			  NULL);
	prometheus_sample(stream, name, (double)incident_total(TOTAL_LOST_CONTROLLERS), "cause", "lost",
			  NULL);
}

static void print_pending(FILE *stream)
{
	const char *name = "heddle_pending_objects";
	unsigned int count = 0;

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage)
			count += object->state == OBJECT_PENDING && object->entry;
	}
	prometheus_begin(stream, name, "gauge", "Saved objects that could not be brought into effect.");
	prometheus_sample(stream, name, count, NULL);
}

/* As `status` finds it. */
static bool has_fault(const struct bdev *bdev)
{
	json_t *description = bdev->module->describe ? bdev->module->describe(bdev) : NULL;
	bool found = param_string(json_object_iter_value(json_object_iter(description)), "fault");

	json_decref(description);
	return found;
}

static void print_bdevs(FILE *stream)
{
	const char *name = "heddle_bdev_size_bytes";

	prometheus_begin(stream, name, "gauge", "The size that hosts see.");
	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev))
		prometheus_sample(stream, name, (double)bdev->block_count * bdev->block_size, "bdev",
				  bdev->name, NULL);

	name = "heddle_bdev_failing";
	prometheus_begin(stream, name, "gauge", "1 if it has a fault, such as a file that was deleted.");
	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev))
		prometheus_sample(stream, name, has_fault(bdev), "bdev", bdev->name, NULL);
}

void health_print(FILE *stream)
{
	print_process(stream);
	print_incidents(stream);
	print_pending(stream);
	print_bdevs(stream);
}
