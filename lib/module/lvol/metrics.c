/* The figures are those of the listing methods, so that the metrics and `status` cannot differ. */
#include "module/lvol/metrics.h"

#include "control/prometheus.h"
#include "module/lvol/describe.h"
#include "module/lvol/load.h"
#include "schema/schema.h"

enum unit {
	AS_IT_IS,
	CLUSTERS,
	PERCENT,
};

static const struct {
	const char *name;
	const char *type;
	const char *member;
	enum unit unit;
	const char *help;
} store_metrics[] = {
	{ "heddle_pool_size_bytes", "gauge", "total_data_clusters", CLUSTERS, "The room for volumes." },
	{ "heddle_pool_free_bytes", "gauge", "free_clusters", CLUSTERS,
	  "Space that is neither allocated nor reserved." },
	{ "heddle_pool_provisioned_bytes", "gauge", "provisioned_clusters", CLUSTERS,
	  "The sum of the sizes of its writable volumes." },
	{ "heddle_pool_warning_ratio", "gauge", "warning_percent", PERCENT, "Its warning level." },
	{ "heddle_pool_volumes", "gauge", "num_volumes", AS_IT_IS, "Its volumes and snapshots." },
	{ "heddle_pool_damaged_volumes", "gauge", "num_damaged_volumes", AS_IT_IS,
	  "Volumes that are offline because their metadata is damaged." },
	{ "heddle_pool_refused_writes_total", "counter", "refused_writes", AS_IT_IS,
	  "Writes that failed because the pool was full." },
};

static double convert(const json_t *store, const char *member, enum unit unit)
{
	double value = (double)param_number(store, member, 0);

	if (unit == CLUSTERS)
		return value * (double)param_number(store, "cluster_size", 0);
	return unit == PERCENT ? value / 100 : value;
}

static void print_volumes(FILE *stream)
{
	const char *name = "heddle_volume_allocated_bytes";

	prometheus_begin(stream, name, "gauge",
			 "Space allocated to the volume itself. Snapshots are left out.");
	lvol_store_for_each(store)
	{
		list_for_each(struct lvol_node, node, &store->catalog.nodes, link) {
			char bdev[UUID_TEXT_SIZE];

			if (!lvol_node_is_volume(node) || lvol_node_is_snapshot(node))
				continue;
			uuid_to_text(&node->description.uuid, bdev);
			prometheus_sample(stream, name,
					  (double)lvol_node_clusters(node) * store->cluster_size, "pool",
					  store->name, "volume", node->description.name, "bdev", bdev, NULL);
		}
	}
}

static void print_unloaded(FILE *stream)
{
	const char *name = "heddle_unloaded_pools";
	unsigned int count = 0;

	lvol_unloaded_for_each(entry) count++;
	prometheus_begin(stream, name, "gauge", "Pools that were found on a bdev, but cannot be loaded.");
	prometheus_sample(stream, name, count, NULL);
}

void lvol_print_metrics(FILE *stream)
{
	json_t *stores = lvol_describe_stores();
	json_t *store;
	size_t index;

	for (size_t i = 0; i < ARRAY_SIZE(store_metrics); i++) {
		prometheus_begin(stream, store_metrics[i].name, store_metrics[i].type, store_metrics[i].help);
		json_array_foreach(stores, index, store)
			prometheus_sample(stream, store_metrics[i].name,
					  convert(store, store_metrics[i].member, store_metrics[i].unit),
					  "pool", param_string(store, "name"), NULL);
	}
	json_decref(stores);
	print_volumes(stream);
	print_unloaded(stream);
}
