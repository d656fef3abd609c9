/* The rbd module: Ceph's block images as bdevs, with SPDK's methods. */
#include "cluster.h"
#include "disk.h"

#define STRING HEDDLE_PARAM_STRING
#define REQUIRED HEDDLE_PARAM_REQUIRED

#define USER_HELP "Ceph's user, without \"client.\". Default: admin."
#define OPTIONS_HELP "Ceph's options, each as name=value. A key among them is never shown or saved."

static const struct heddle_param create_params[] = {
	{ "name", STRING, 0, "-b", "The bdev's name. Default: Ceph0, Ceph1 and so on." },
	{ "user_id", STRING, 0, "--user", USER_HELP },
	{ "pool_name", STRING, REQUIRED, NULL, "The pool." },
	{ "rbd_name", STRING, REQUIRED, NULL, "The image." },
	{ "block_size", HEDDLE_PARAM_NUMBER, REQUIRED, NULL,
	  "In bytes. Compare and Write across gateways needs 512." },
	{ "config", HEDDLE_PARAM_OBJECT, 0, NULL, OPTIONS_HELP },
	{ "cluster_name", STRING, 0, "-c", "A registered cluster, in place of user_id and config." },
	{ "uuid", STRING, 0, "-u", "Default: derived from the cluster and the image." },
	{ "identity", STRING, 0, NULL, "The expected cluster, pool and image, as save_config shows them." },
	{ "read_only", HEDDLE_PARAM_BOOLEAN, 0, "-r --readonly", "Refuse writes." },
	{ "single_gateway", HEDDLE_PARAM_BOOLEAN, 0, NULL,
	  "Declare that nothing else uses the image. This enables reservations." },
	{ 0 },
};

static const struct heddle_param delete_params[] = {
	{ "name", STRING, REQUIRED, NULL, "The bdev." },
	{ 0 },
};

static const struct heddle_param resize_params[] = {
	{ "name", STRING, REQUIRED, NULL, "The bdev." },
	{ "new_size", HEDDLE_PARAM_NUMBER, REQUIRED, NULL, "In MiB." },
	{ 0 },
};

static const struct heddle_param register_params[] = {
	{ "name", STRING, REQUIRED, NULL, "A name for bdev_rbd_create's cluster_name." },
	{ "user_id", STRING, 0, "--user", USER_HELP },
	{ "config_param", HEDDLE_PARAM_OBJECT, 0, NULL, OPTIONS_HELP },
	{ "config_file", STRING, 0, NULL, "Ceph's configuration file. Default: where Ceph looks for it." },
	{ "key_file", STRING, 0, NULL, "A keyring file." },
	{ "core_mask", STRING, 0, NULL, "The cores of Ceph's threads. Default: those without a reactor." },
	{ 0 },
};

static const struct heddle_param unregister_params[] = {
	{ "name", STRING, REQUIRED, NULL, "The cluster." },
	{ 0 },
};

static const struct heddle_param describe_params[] = {
	{ "name", STRING, 0, "-b", "One cluster. Default: an array of all." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{
		.name = "bdev_rbd_create",
		.help = "Make a bdev of a Ceph RBD image.",
		.positionals = "pool_name rbd_name block_size",
		.params = create_params,
		.effect = HEDDLE_EFFECT_CREATE,
		.run = disk_create,
	},
	{
		.name = "bdev_rbd_delete",
		.help = "Delete an rbd bdev. Its image stays.",
		.positionals = "name",
		.params = delete_params,
		.effect = HEDDLE_EFFECT_DELETE,
	},
	{
		/* Ceph keeps the size, so there is nothing to save. */
		.name = "bdev_rbd_resize",
		.help = "Grow the image of an rbd bdev.",
		.positionals = "name new_size",
		.params = resize_params,
		.run = disk_resize,
	},
	{
		.name = "bdev_rbd_register_cluster",
		.help = "Connect to a Ceph cluster, for rbd bdevs to share.",
		.positionals = "name",
		.params = register_params,
		.effect = HEDDLE_EFFECT_CREATE,
		.object = "cluster",
		.run = cluster_register,
	},
	{
		.name = "bdev_rbd_unregister_cluster",
		.help = "Disconnect from a Ceph cluster that no bdev uses.",
		.positionals = "name",
		.params = unregister_params,
		.effect = HEDDLE_EFFECT_DELETE,
		.object = "cluster",
		.check = cluster_check_unused,
		.run = cluster_unregister,
	},
	{
		.name = "bdev_rbd_get_clusters_info",
		.help = "Describe the registered Ceph clusters.",
		.params = describe_params,
		.run = clusters_describe,
	},
	{ 0 },
};

static void stop(void)
{
	clusters_stop();
	jobs_stop();
}

HEDDLE_MODULE(.name = "rbd", .methods = methods, .stop = stop);
