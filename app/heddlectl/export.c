/* export: a file, a device or a bdev as a namespace. The listener comes last, when all else is in place. */
#include "export.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "image.h"
#include "image_format.h"
#include "kernel_target.h"
#include "schema/methods/methods.h"
#include "schema/words.h"
#include "state_folder.h"
#include "util/size.h"
#include "util/text.h"

#define MDNS_WAIT_MS 5000
#define PENDING_WAIT_MS 1500 /* The target tries again every second. */
#define POLL_MS 50

#define BDEV_FLAGS "name block_size readonly uuid write_cache"
#define LIMIT_FLAGS "rw_ios_per_sec rw_mbytes_per_sec r_mbytes_per_sec w_mbytes_per_sec burst_ms group"

static const char *name_of(const struct disk *disk)
{
	return *disk->path ? disk->path : disk->bdev;
}

/* Finding and checking */

static int64_t lowest_free_nsid(const struct export *export)
{
	json_t *taken = json_object();
	char text[WORD_SIZE];
	int64_t nsid = 0;

	saved_for_each(namespace, export->config, "nvmf_subsystem_add_ns", "nqn", export->nqn) {
		snprintf(text, sizeof(text), "%lld", (long long)saved_nsid(namespace));
		json_object_set_new(taken, text, json_true());
	}
	do
		snprintf(text, sizeof(text), "%lld", (long long)++nsid);
	while (json_object_get(taken, text));
	json_decref(taken);
	return nsid;
}

/* The UUID form of an NQN is the specification's for whoever owns no domain. */
static void find_subsystem(struct export *export)
{
	const json_t *namespace =
		export->disk.has_bdev ? saved_find_namespace(export->config, export->disk.bdev) : NULL;
	const char *nqn = param_string(namespace ? namespace : export->params, "nqn");
	struct uuid uuid = export_derive_uuid(&export->disk);
	char text[UUID_TEXT_SIZE];

	uuid_to_text(&uuid, text);
	snprintf(export->nqn, sizeof(export->nqn), "%s%s", nqn ? nqn : NVME_UUID_NQN_PREFIX, nqn ? "" : text);
	export->subsystem = saved_find(export->config, "nvmf_create_subsystem", "nqn", export->nqn);
	export->is_served = namespace;
	export->nsid = namespace ? saved_nsid(namespace)
				 : param_number(export->params, "nsid", lowest_free_nsid(export));
	export->ana_group = param_number(json_object_get(namespace, "namespace"), "anagrpid", 0);
	if (!export->ana_group)
		export->ana_group = export->nsid;
}

static bool differs(const struct export *export, const char *flag, const json_t *saved)
{
	const json_t *given = json_object_get(export->params, flag);

	if (strcmp(flag, "uuid") == 0 && given && json_is_string(saved))
		return strcasecmp(json_string_value(given), json_string_value(saved)) != 0;
	return export_has(export, flag) && !json_equal(given, saved);
}

/* The first flag that asks for another value of what is fixed when a bdev or a subsystem is made; or NULL. */
static const char *find_fixed(const struct export *export, char flag[WORD_SIZE])
{
	const json_t *bdev = saved_find_file(export->config, "name", export->disk.bdev, NULL);
	const json_t *subsystem = export->subsystem;

	for (const char *list = BDEV_FLAGS; export->disk.has_bdev && words_next(&list, flag);) {
		if (differs(export, flag, json_object_get(bdev, flag)))
			return flag;
	}
	for (const char *list = "nqn min_cntlid max_cntlid"; subsystem && words_next(&list, flag);) {
		if (differs(export, flag, json_object_get(subsystem, flag)))
			return flag;
	}
	if (subsystem && !param_boolean(subsystem, "ana_reporting", false) &&
	    (export_has(export, "ana") || export_has(export, "ana_state")))
		return "ana";
	return param_number(export->params, "nsid", export->nsid) != export->nsid ? "nsid" : NULL;
}

static int check_update(const struct export *export, struct error *error)
{
	const struct disk *disk = &export->disk;
	char word[WORD_SIZE];
	const char *flag = find_fixed(export, word);
	const json_t *moved = saved_find(export->config, "nvmf_subsystem_add_ns", "moved_from", disk->bdev);

	/* A change of access that is meant for the disk at the path must not open another one. */
	if (disk->former && strcmp(param_string(disk->former, "name"), disk->bdev) == 0)
		return error_set(
			error, -EEXIST,
			"%s was exported when it led to another disk, which is %s now. Give that path to "
			"change its export, or export this disk by %s",
			disk->path, param_string(disk->former, "filename"),
			strcmp(disk->path, disk->filename) != 0 ? disk->filename : "another path");
	if (moved && !disk->has_bdev && !export_has(export, "uuid"))
		return error_set(
			error, -EEXIST,
			"%s was moved to bdev %s, and would get the same UUID. To serve its old data as "
			"another disk, give --uuid a new one from uuidgen",
			name_of(disk), saved_bdev_name(moved));
	if (!export->is_served && !export_has(export, "nqn") &&
	    saved_find(export->config, "nvmf_subsystem_add_ns", "nqn", export->nqn))
		return error_set(
			error, -EEXIST,
			"the subsystem that is named after %s has other disks; to join them, give --nqn %s",
			name_of(disk), export->nqn);
	if (flag && export->is_served)
		return error_set(
			error, -EEXIST,
			"%s is exported already, as %s, and '%s' cannot change. To change it, unexport "
			"the disk, and give its hosts and keys to export again",
			name_of(disk), export->nqn, flag);
	if (flag)
		return error_set(error, -EEXIST, "%s %s exists already, and its '%s' cannot change",
				 words_find(BDEV_FLAGS, flag) >= 0 ? "bdev" : "subsystem",
				 words_find(BDEV_FLAGS, flag) >= 0 ? disk->bdev : export->nqn, flag);
	return 0;
}

/* Only for a first export: after that, hosts may write any header on a raw disk. */
static int check_format(const struct export *export, struct error *error)
{
	const char *path = export->disk.path;
	const char *format;

	if (export_has(export, "force") || export->disk.has_bdev)
		return 0;

	int result = image_format(path, &format);

	if (result == -EACCES || result == -EPERM)
		return error_set(
			error, result,
			"cannot read %s to see that it is a raw disk, and no qcow2, VMDK or VHDX image; "
			"run as a user who can, or add --force",
			path);
	if (!format)
		return 0;
	if (strcmp(format, IMAGE_FORMAT_POOL) == 0 || strcmp(format, IMAGE_FORMAT_MEMBER) == 0)
		return error_set(
			error, -EINVAL,
			"%s is %s, which hosts would overwrite. Open it with bdev_aio_create, and export "
			"what that finds; or, if it is a raw disk to which a host wrote this, add --force",
			path, format);
	return error_set(error, -EINVAL,
			 "%s is a %s image, and hosts would see that format instead of the disk in it. "
			 "Convert it with 'qemu-img convert -O raw'; or, if it is a raw disk to which a host "
			 "wrote this header, add --force",
			 path, format);
}

/* Unlike an import, an export gives no cause to suspect nvmet, so it goes ahead where it cannot tell. */
static bool is_served_by_nvmet(const char *path, struct error *error)
{
	struct stat status;

	return stat(path, &status) == 0 && kernel_target_check_unused(path, &status, error) == -EBUSY;
}

/* The disk */

/* The same command line may be run again, so an image that has the size will do. */
static int make_image(struct export *export, struct error *error)
{
	const struct disk *disk = &export->disk;
	uint64_t size = (uint64_t)param_number(export->params, "size", 0);
	char text[SIZE_TEXT_SIZE];
	struct stat status;

	if (!export_has(export, "size"))
		return 0;
	if (lstat(disk->path, &status) < 0 && !disk->has_bdev) {
		if (export->client->is_dry_run)
			return 0;
		if (image_create(export->client, disk->path, size, error) < 0)
			return error->code;
		return json_array_append_new(export->made_files, json_string(disk->path)) < 0
			       ? error_set_errno(error, -ENOMEM, "%s", disk->path)
			       : 0;
	}
	if (stat(disk->path, &status) < 0 || !S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "--size makes an image file, and %s is something else",
				 name_of(disk));
	if ((uint64_t)status.st_size != size)
		return error_set(error, -EEXIST,
				 "%s exists, and has %s. Leave --size out; resize grows a disk", disk->path,
				 size_format((uint64_t)status.st_size, text));
	return 0;
}

static json_t *true_if_set(const struct export *export, const char *flag)
{
	return export_has(export, flag) ? json_true() : NULL;
}

/* Storage that was exported before gets the UUID that hosts knew, unless another disk has that by now. */
static int create_bdev(struct export *export, struct error *error)
{
	struct disk *disk = &export->disk;
	json_t *earlier =
		export_has(export, "uuid") ? NULL : state_folder_recall(export->state_folder, disk->filename);
	int result = -EMEDIUMTYPE;

	if (export_has(export, "name"))
		text_copy(disk->bdev, sizeof(disk->bdev), param_string(export->params, "name"));

	json_t *params = json_pack(
		"{s:s, s:s, s:O*, s:b, s:s*, s:o*, s:o*}", "name", disk->bdev, "filename", disk->filename,
		"block_size", json_object_get(export->params, "block_size"), "readonly",
		export_has(export, "readonly"), "uuid", param_string(export->params, "uuid"), "force",
		true_if_set(export, "force"), "write_cache", true_if_set(export, "write_cache"));

	/* Whatever a host has written on it, it must not be taken for a pool before the namespace has it. */
	json_object_set_new(params, "examine", json_false());
	if (earlier && !saved_find_file(export->config, "uuid", param_string(earlier, "uuid"), NULL) &&
	    !saved_find(export->config, "nvmf_subsystem_add_ns", "uuid", param_string(earlier, "uuid")) &&
	    json_object_update_missing(earlier, params) == 0)
		result = undo_call(&export->undo, "bdev_aio_create", json_incref(earlier), error);
	if (result == -EMEDIUMTYPE)
		result = undo_call(&export->undo, "bdev_aio_create", json_incref(params), error);
	json_decref(params);
	json_decref(earlier);
	if (result == -ENOENT && !export_has(export, "size"))
		return error_set(error, result, "%s; --size creates an image", error->message);
	return result;
}

static int set_limits(struct export *export, struct error *error)
{
	json_t *params = json_pack("{s:s}", "name", export->disk.bdev);
	char flag[WORD_SIZE];

	for (const char *list = LIMIT_FLAGS; words_next(&list, flag);) {
		if (export_has(export, flag))
			json_object_set(params, flag, json_object_get(export->params, flag));
	}
	if (json_object_size(params) != 1)
		return undo_call(&export->undo, "bdev_set_qos_limit", params, error);
	json_decref(params);
	return 0;
}

/* Before the namespace is added, so that no host sees it in another state. */
static int set_ana_state(struct export *export, struct error *error)
{
	if (!export->listens || !export_has(export, "ana_state"))
		return 0;

	json_t *params = export_listener_params(export->nqn, &export->address);

	json_object_update_new(params,
			       json_pack("{s:s, s:I}", "ana_state", param_string(export->params, "ana_state"),
					 "anagrpid", (json_int_t) export->ana_group));
	return undo_call(&export->undo, "nvmf_subsystem_listener_set_ana_state", params, error);
}

static int add_namespace(struct export *export, struct error *error)
{
	return undo_call(&export->undo, "nvmf_subsystem_add_ns",
			 json_pack("{s:s, s:{s:s, s:I}}", "nqn", export->nqn, "namespace", "bdev_name",
				   export->disk.bdev, "nsid", (json_int_t) export->nsid),
			 error);
}

static int carry_out(struct export *export, struct error *error)
{
	if (make_image(export, error) < 0 || (!export->disk.has_bdev && create_bdev(export, error) < 0) ||
	    set_limits(export, error) < 0 || export_admit(export, error) < 0 ||
	    set_ana_state(export, error) < 0 || (!export->is_served && add_namespace(export, error) < 0))
		return error->code;
	return export_listen(export, error);
}

/* A file stays if its object could not be taken back, or if the target cannot be asked. */
static void remove_made_files(const struct export *export)
{
	struct error unused;
	json_t *config = json_array_size(export->made_files) ? saved_fetch(export->client, &unused) : NULL;

	for (size_t i = 0; config && i < json_array_size(export->made_files); i++) {
		const char *path = json_string_value(json_array_get(export->made_files, i));

		if (!saved_find_file(config, "filename", path, NULL) &&
		    !saved_find(config, "keyring_file_add_key", "path", path))
			unlink(path);
	}
	json_decref(config);
}

static const char *find_cause(const struct export *export, const json_t *pending)
{
	char bdev[sizeof("bdev ") + DISK_NAME_SIZE];

	snprintf(bdev, sizeof(bdev), "bdev %s", export->disk.bdev);
	for (size_t i = 0; i < json_array_size(pending); i++) {
		const json_t *object = json_array_get(pending, i);
		const json_t *namespace = json_object_get(json_object_get(object, "params"), "namespace");

		if (strcmp(param_string(object, "object"), bdev) == 0 ||
		    strcmp(param_string(namespace, "bdev_name") ?: "", export->disk.bdev) == 0)
			return param_string(object, "cause");
	}
	return NULL;
}

/* A target that has only just started, or whose disk has only just come back, has yet to try it. */
static int check_served(const struct export *export, struct error *error)
{
	int result = -EAGAIN;

	for (unsigned int waited = 0; result == -EAGAIN && waited < PENDING_WAIT_MS; waited += POLL_MS) {
		json_t *pending = client_query(export->client, "heddle_get_pending", json_object(), error);
		const char *cause = find_cause(export, pending);

		if (!pending)
			return error->code;
		result = cause ? error_set(error, -EAGAIN, "the export is saved, but its disk is pending: %s",
					   cause)
			       : 0;
		json_decref(pending);
		if (result < 0)
			usleep(POLL_MS * 1000);
	}
	return result;
}

static int export_one(struct export *export, const char *typed, struct error *error)
{
	if (disk_find(&export->disk, export->client, export->config, typed, error) < 0 ||
	    is_served_by_nvmet(export->disk.path, error))
		return error->code;
	find_subsystem(export);
	if (check_update(export, error) < 0 || export_check_access(export, error) < 0 ||
	    check_format(export, error) < 0 || undo_begin(&export->undo, export->client, NULL, error) < 0)
		return error->code;
	if (undo_end(&export->undo, carry_out(export, error)) < 0) {
		remove_made_files(export);
		return error->code;
	}
	if (export->client->is_dry_run)
		return 0;
	/* Keys that it has made are printed even so. */
	if (export_print(export, error) < 0)
		return error->code;
	return export->is_served ? check_served(export, error) : 0;
}

/* Avahi takes about a second to make sure that the names are free. */
static void report_mdns(struct client *client)
{
	struct error unused;

	for (unsigned int waited = 0; waited < MDNS_WAIT_MS; waited += POLL_MS) {
		json_t *mdns = client_query(client, "heddle_get_mdns", json_object(), &unused);
		bool is_settled = !mdns || strcmp(param_string(mdns, "state"), "announcing") != 0;

		if (param_string(mdns, "cause"))
			complain("%s", param_string(mdns, "cause"));
		json_decref(mdns);
		if (is_settled)
			return;
		usleep(POLL_MS * 1000);
	}
}

static int run_export(struct client *client, const json_t *params, struct error *error)
{
	const json_t *files = json_object_get(params, "file");
	struct export common = { .client = client, .params = params, .printed = json_object() };
	int result = export_read_access(&common, error);

	if (result == 0 && json_array_size(files) > 1 &&
	    (export_has(&common, "uuid") || export_has(&common, "name") || export_has(&common, "nsid")))
		result = error_set(error, -EINVAL, "--uuid, --name and --nsid are for one disk");
	if (result == 0 && !client->is_dry_run)
		result = state_folder_find(client, common.state_folder, error);
	for (size_t i = 0; result == 0 && i < json_array_size(files); i++) {
		struct export export = common;

		export.made_files = json_array();
		export.config = client->is_dry_run ? NULL : saved_fetch(client, error);
		result = export.config || client->is_dry_run
				 ? export_one(&export, json_string_value(json_array_get(files, i)), error)
				 : error->code;
		json_decref(export.config);
		json_decref(export.made_files);
	}
	json_decref(common.printed);
	if (result < 0 || client->is_dry_run)
		return result;
	if (!*common.state_folder)
		complain("this export ends with the target, which has no --state-dir");
	if (export_has(&common, "mdns"))
		report_mdns(client);
	return 0;
}

#define PARAM_SWITCH(name, help) PARAM_BOOLEAN(name, NULL, help, .traits = CLI_SWITCH)

static const struct param export_params[] = {
	PARAM_STRINGS("file", NULL, "Files, block devices, or bdevs such as POOL/VOLUME.",
		      .traits = REQUIRED | CLI_REST),
	PARAM_SIZE("size", NULL, "Create the file as a sparse image of this size, such as 20G."),
	PARAM_STRING(
		"listen", NULL,
		"ADDRESS, ADDRESS:PORT, [ADDRESS]:PORT or :PORT. 127.0.0.1 and ::1 are open to the kernel, "
		"root, the daemon's user and you. Any other address needs --allow-host or --allow-any-host.",
		DEFAULT_STRING("127.0.0.1:" NVME_DEFAULT_PORT)),
	PARAM_STRINGS("allow_host", NULL, "The NQN of a host that may connect. It may be repeated."),
	PARAM_SWITCH("allow_any_host", "Let every host and every local user connect."),
	PARAM_STRINGS("allow_user", NULL,
		      "Another local user who may connect over loopback. It may be repeated."),
	PARAM_SWITCH("dhchap", "Give each --allow-host a DH-HMAC-CHAP key, unless it has one, and print it."),
	PARAM_SWITCH("dhchap_two_way",
		     "Like --dhchap, and add a controller key so that the host authenticates the target."),
	PARAM_SWITCH("tls", "Give each --allow-host a TLS key, unless it has one, and print it. The listener "
			    "then requires TLS."),
	PARAM_STRING("key_dir", NULL,
		     "Where new keys are kept. Default: the folder 'keys' in the target's state directory."),
	PARAM_STRING("dhchap_key", NULL,
		     "An existing DH-HMAC-CHAP host key, as a file or a name in the keyring."),
	PARAM_STRING("dhchap_ctrlr_key", NULL,
		     "An existing DH-HMAC-CHAP controller key, as a file or a name in the keyring."),
	PARAM_STRING("psk", NULL, "An existing TLS key, as a file or a name in the keyring."),
	PARAM_STRING("trtype", "-t", "The transport.", DEFAULT_STRING("TCP"), .choices = "TCP RDMA"),
	PARAM_BOOLEAN("discovery", NULL,
		      "Answer discovery on TCP port " EXPORT_DISCOVERY_PORT
		      " too, if that port is free. Default: on if the transport is TCP."),
	PARAM_SWITCH("mdns", "Announce discovery by mDNS, through Avahi, as for nvme-stas."),
	PARAM_STRING(
		"nqn", NULL,
		"The subsystem, which several disks may share. Default: one for this disk, named after the "
		"machine and the path."),
	PARAM_U32("nsid", NULL, "The disk's namespace ID in the subsystem. Default: the lowest that is free.",
		  .minimum = 1),
	PARAM_SWITCH("ana", "Report ANA states, by which hosts choose among paths."),
	PARAM_STRING("ana_state", NULL, "The disk's state at this address. It implies --ana.",
		     .choices = ANA_STATES),
	PARAM_U16("min_cntlid", NULL,
		  "The lowest controller ID. Targets that share an NQN need ranges of their own."),
	PARAM_U16("max_cntlid", NULL, "The highest controller ID."),
	PARAM_STRING("name", NULL, "The bdev's name. Default: derived from the path.",
		     .maximum = DISK_NAME_SIZE - 1),
	PARAM_U32("block_size", NULL, FILE_BLOCK_SIZE_HELP),
	PARAM_SWITCH("readonly", "Refuse writes."),
	PARAM_STRING("uuid", NULL,
		     "The disk's UUID. Give it to keep the UUID of a disk that was moved. Default: the "
		     "disk's previous UUID on this target, or one derived from the storage."),
	PARAM_SWITCH("write_cache", "Acknowledge writes before they are durable. A power cut may lose them."),
	PARAM_U64("rw_ios_per_sec", NULL, "Limit read and write IOPS. 0 removes a limit."),
	PARAM_U64("rw_mbytes_per_sec", NULL, "Limit combined read and write throughput, in MiB/s."),
	PARAM_U64("r_mbytes_per_sec", NULL, "Limit read throughput, in MiB/s."),
	PARAM_U64("w_mbytes_per_sec", NULL, "Limit write throughput, in MiB/s."),
	PARAM_U64("burst_ms", NULL, "Let the disk save up this many milliseconds of unused rate for bursts."),
	PARAM_STRING("group", NULL, "Share the limits of this group, which heddle_qos_set_group creates."),
	PARAM_SWITCH("uri", "Print the URI for libheddle, heddle-perf and fio in place of the nvme command."),
	PARAM_SWITCH("force", "Serve the disk even if it looks like a qcow2, VMDK or VHDX image, holds a "
			      "pool, is a member of an array, or cannot be read by heddlectl. Allow a block "
			      "size above both 4096 and the physical block size. Allow an export without "
			      "keys of a disk that had keys before unexport."),
	{ 0 },
};

const struct command command_export = {
	{ "export",
	  .help = "Serve a file, a block device or a bdev, or update its export, and print how to connect.",
	  .positionals = "file", .params = export_params },
	run_export,
};
