/* move: finds the disk, makes a bdev of the destination, follows the daemon's move, and tidies up after it.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arrays.h"
#include "bdev_info.h"
#include "command.h"
#include "disk.h"
#include "image.h"
#include "nvme/transport_id.h"
#include "util/size.h"
#include "util/text.h"
#include "util/uuid.h"

#define POLL_MICROSECONDS 100000
#define CONTROLLER_PREFIX "nvme-" /* And eight digits of a hash of the URI. */
#define CONTROLLER_NAME_LENGTH (sizeof(CONTROLLER_PREFIX) - 1 + 8)
#define BAR_WIDTH 30
#define LINE_STEP 10 /* Without a terminal, a line for so many percent. */

struct move {
	struct client *client;
	const json_t *params;
	json_t *config;
	json_t *source;
	char destination[DISK_NAME_SIZE];

	/* What was made for the destination, and goes again if the move fails. */
	char image[PATH_MAX];
	const char *undo_method;
	char undo_name[DISK_NAME_SIZE];
};

static volatile sig_atomic_t is_interrupted;

static int find_source(struct move *move, const char *typed, struct error *error)
{
	struct disk disk;
	size_t count = 0;

	saved_for_each(namespace, move->config, "nvmf_subsystem_add_ns", "nqn", typed) {
		text_copy(disk.bdev, sizeof(disk.bdev), saved_bdev_name(namespace));
		count++;
	}
	if (count > 1)
		return error_set(error, -EINVAL, "%s has %zu namespaces; name the bdev of one", typed, count);
	if (count == 0 && disk_find_bdev(&disk, move->client, move->config, typed, error) < 0)
		return error->code;

	json_t *bdevs =
		client_query(move->client, "bdev_get_bdevs", json_pack("{s:s}", "name", disk.bdev), error);

	move->source = json_incref(json_array_get(bdevs, 0));
	json_decref(bdevs);
	return move->source ? 0 : error->code;
}

/* Controllers that moves have attached */

/* By more than the bdev `ignored`, which may be NULL. In doubt it is. */
static bool is_controller_used(const struct move *move, const char *controller, const char *ignored)
{
	struct error unused;
	json_t *bdevs = client_query(move->client, "bdev_get_bdevs", json_object(), &unused);
	bool is_used = !bdevs;
	json_t *bdev;
	size_t i;

	json_array_foreach(bdevs, i, bdev) {
		const char *name = param_string(bdev, "name");

		is_used |= strncmp(name, controller, strlen(controller)) == 0 &&
			   param_boolean(bdev, "claimed", true) && !(ignored && strcmp(name, ignored) == 0);
	}
	json_decref(bdevs);
	/* A controller that is pending has no bdevs, but namespaces may wait for it. */
	saved_for_each(namespace, move->config, "nvmf_subsystem_add_ns", NULL, NULL) {
		const char *name = saved_bdev_name(namespace);

		is_used |= strncmp(name, controller, strlen(controller)) == 0 &&
			   !(ignored && strcmp(name, ignored) == 0);
	}
	return is_used;
}

/* The command that started a move and the one that cancelled it may both do so. */
static int delete_unless_gone(const struct move *move, const char *method, const char *name,
			      struct error *error)
{
	int result = client_call(move->client, method, json_pack("{s:s}", "name", name), NULL, error);

	return result == -ENODEV ? 0 : result;
}

/* Detaches the controller of this bdev, if a move has attached it and nothing else uses it. */
static int release_controller(const struct move *move, const char *bdev, struct error *error)
{
	char name[CONTROLLER_NAME_LENGTH + 1];

	text_copy(name, sizeof(name), bdev);
	if (strncmp(name, CONTROLLER_PREFIX, strlen(CONTROLLER_PREFIX)) != 0 ||
	    strspn(name + strlen(CONTROLLER_PREFIX), "0123456789abcdef") != 8 || bdev[strlen(name)] != 'n' ||
	    !saved_find(move->config, "bdev_nvme_attach_controller", "name", name) ||
	    is_controller_used(move, name, bdev))
		return 0;
	return delete_unless_gone(move, "bdev_nvme_detach_controller", name, error);
}

/* The destination */

static int open_file(struct move *move, const char *what, struct error *error)
{
	bool exists = access(what, F_OK) == 0;
	struct disk disk;

	if (!exists && !strchr(what, '/'))
		return error_set(error, -ENOENT, "there is no bdev or file %s; for a new file, write ./%s",
				 what, what);
	if (!exists && strncmp(what, "/dev/", 5) == 0 && strncmp(what, "/dev/shm/", 9) != 0)
		return error_set(error, -ENOENT, "there is no device %s", what);
	if (!exists && image_create(move->client, what, (uint64_t)bdev_info_size(move->source), error) < 0)
		return error->code;
	if (!exists)
		text_copy(move->image, sizeof(move->image), what);
	if (disk_find(&disk, move->client, NULL, what, error) < 0)
		return error->code;
	if (client_call(move->client, "bdev_aio_create",
			json_pack("{s:s, s:s, s:O}", "name", disk.bdev, "filename", disk.filename,
				  "block_size", json_object_get(move->source, "block_size")),
			NULL, error) < 0)
		return error->code;
	move->undo_method = "bdev_aio_delete";
	text_copy(move->undo_name, sizeof(move->undo_name), disk.bdev);
	text_copy(move->destination, sizeof(move->destination), disk.bdev);
	return 0;
}

static json_t *attach_params(const char *name, const struct nvme_transport_id *id)
{
	const struct nvme_address *address = &id->address;

	return json_pack("{s:s, s:s, s:s, s:s*, s:s*, s:s*}", "name", name, "trtype",
			 nvme_trtype_name(address->trtype), "traddr", address->traddr, "trsvcid",
			 address->trsvcid[0] ? address->trsvcid : NULL, "subnqn",
			 id->subnqn[0] ? id->subnqn : NULL, "hostnqn", id->hostnqn[0] ? id->hostnqn : NULL);
}

static int attach(struct move *move, const char *uri, struct error *error)
{
	struct nvme_transport_id id;
	char path[NVME_TRANSPORT_TEXT_SIZE];
	char digits[UUID_TEXT_SIZE];

	if (nvme_transport_id_parse(&id, uri, error) < 0)
		return error->code;
	if (nvme_transport_id_needs_discovery(&id))
		return error_set(error, -EINVAL, "%s names no subsystem; add /NQN", uri);
	nvme_transport_id_format(path, &id);

	struct uuid uuid = uuid_derive(path, strlen(path));

	uuid_to_text(&uuid, digits);
	snprintf(move->undo_name, sizeof(move->undo_name), CONTROLLER_PREFIX "%.8s", digits);
	snprintf(move->destination, sizeof(move->destination), "%sn%u", move->undo_name,
		 id.nsid ? id.nsid : 1);
	/* An earlier move has attached it. */
	if (saved_find(move->config, "bdev_nvme_attach_controller", "name", move->undo_name)) {
		if (!is_controller_used(move, move->undo_name, NULL))
			move->undo_method = "bdev_nvme_detach_controller";
		return 0;
	}

	json_t *names = client_query(move->client, "bdev_nvme_attach_controller",
				     attach_params(move->undo_name, &id), error);
	size_t count = json_array_size(names);

	if (!names)
		return error->code;
	move->undo_method = "bdev_nvme_detach_controller";
	if (!id.nsid && count == 1)
		text_copy(move->destination, sizeof(move->destination),
			  json_string_value(json_array_get(names, 0)));
	json_decref(names);
	return id.nsid || count == 1
		       ? 0
		       : error_set(error, -EINVAL, "%s has %zu namespaces; add /NSID", uri, count);
}

static int open_destination(struct move *move, const char *what, struct error *error)
{
	struct disk disk;

	if (nvme_is_uri(what))
		return attach(move, what, error);
	if (disk_find(&disk, move->client, move->config, what, error) < 0 || !disk.has_bdev)
		return open_file(move, what, error);
	if (disk.former)
		return error_set(error, -EINVAL,
				 "%s was the disk of bdev %s, and is another now; give a bdev", what,
				 param_string(disk.former, "name"));
	text_copy(move->destination, sizeof(move->destination), disk.bdev);
	return 0;
}

static void discard_destination(const struct move *move)
{
	struct error error;

	if (move->undo_method && delete_unless_gone(move, move->undo_method, move->undo_name, &error) < 0)
		complain("%s is left: %s", move->undo_name, error.message);
	else if (move->image[0])
		unlink(move->image);
}

/* Following it */

static void show_progress(const json_t *progress, int64_t *shown)
{
	static const char bar[BAR_WIDTH + 1] = "##############################";
	int64_t percent = param_number(progress, "percent", 0);
	char text[ARRAYS_PROGRESS_SIZE];

	if (isatty(STDERR_FILENO))
		fprintf(stderr, "\r[%-*.*s] %s\033[K", BAR_WIDTH, (int)(percent * BAR_WIDTH / 100), bar,
			arrays_format_progress(progress, text));
	else if (*shown < 0 || percent / LINE_STEP != *shown / LINE_STEP)
		fprintf(stderr, "%s\n", arrays_format_progress(progress, text));
	*shown = percent;
}

static void note_interrupt(int number)
{
	is_interrupted = 1;
}

/* Returns a new reference to the move's entry once it has ended, or NULL if it could not be followed. */
static json_t *follow(const struct move *move, struct error *error)
{
	const char *name = param_string(move->source, "name");
	json_t *ended = NULL;
	int64_t shown = -1;
	struct error unused;

	while (!ended) {
		json_t *moves = client_query(move->client, "heddle_get_moves", json_object(), error);
		json_t *own = NULL, *each;
		size_t i;

		json_array_foreach(moves, i, each)
			own = strcmp(param_string(each, "name"), name) == 0 ? each : own;
		if (own && !arrays_move_runs(own))
			ended = json_incref(own);
		else if (json_object_get(own, "progress"))
			show_progress(json_object_get(own, "progress"), &shown);
		if (moves && !own)
			error_format(error, -ESRCH, "the target has been restarted");
		json_decref(moves);
		if (!own)
			break;
		/* It is refused while the move is being switched over. */
		if (!ended && is_interrupted)
			client_call(move->client, "heddle_cancel_move", json_pack("{s:s}", "name", name),
				    NULL, &unused);
		if (!ended)
			usleep(POLL_MICROSECONDS);
	}
	if (shown >= 0 && isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
	return ended;
}

/* So that the file or the device is free to go. */
static int release_source(const struct move *move, struct error *error)
{
	const char *method;

	if (!saved_find_file(move->config, "name", param_string(move->source, "name"), &method))
		return release_controller(move, param_string(move->source, "name"), error);
	return client_call(move->client, method,
			   json_pack("{s:O}", "name", json_object_get(move->source, "name")), NULL, error);
}

/* After a fault in the switch, the saved state may name the destination, which must then be kept. */
static int report_failure(const struct move *move, const char *cause, struct error *error)
{
	const char *disk = param_string(move->params, "disk");
	json_t *config = saved_fetch(move->client, error);

	if (!config)
		return error_prefix(
			error, "the move has failed (%s), so see in status which side is the disk", cause);

	bool is_switched = saved_find_namespace(config, move->destination);

	json_decref(config);
	if (is_switched)
		return error_set(error, -EIO, "%s is now on bdev %s, but was interrupted: %s", disk,
				 move->destination, cause);
	discard_destination(move);
	return error_set(error, -ECANCELED, "%s stays where it is: %s", disk, cause);
}

static int wait_for_end(const struct move *move, struct error *error)
{
	json_t *ended = follow(move, error);
	const char *filename = bdev_info_string(move->source, "filename");
	char copied[SIZE_TEXT_SIZE], old[PATH_MAX];

	if (!ended)
		return error_prefix(error, "cannot follow the move, so see in status which side is the disk");

	bool is_done = strcmp(param_string(ended, "state"), "done") == 0;

	size_format((uint64_t)param_number(ended, "copied_bytes", 0), copied);
	if (!is_done)
		report_failure(move, param_string(ended, "cause"), error);
	json_decref(ended);
	if (!is_done)
		return error->code;
	text_escape(old, sizeof(old), filename ? filename : param_string(move->source, "name"));
	printf("Moved to bdev %s; %s were copied. %s keeps the old data, and is no longer served.\n",
	       move->destination, copied, old);
	return release_source(move, error);
}

static int start(struct move *move, struct error *error)
{
	json_t *params =
		json_pack("{s:O, s:s, s:O*, s:O*}", "name", json_object_get(move->source, "name"),
			  "destination", move->destination, "force", json_object_get(move->params, "force"),
			  "max_bandwidth_mb_sec", json_object_get(move->params, "bandwidth"));

	if (client_call(move->client, "heddle_start_move", params, NULL, error) == 0)
		return 0;
	/* Without an answer the move may be running. */
	if (error->code != -ETIMEDOUT && move->client->stream)
		discard_destination(move);
	return error->code;
}

/* The command that started it may be gone. */
static int cancel(const struct move *move, struct error *error)
{
	if (client_call(move->client, "heddle_cancel_move",
			json_pack("{s:O}", "name", json_object_get(move->source, "name")), NULL, error) < 0)
		return error->code;

	json_t *ended = follow(move, error);
	int result =
		ended ? release_controller(move, param_string(ended, "destination"), error) : error->code;

	json_decref(ended);
	return result;
}

static int carry_out(struct move *move, struct error *error)
{
	const char *destination = param_string(move->params, "destination");
	struct sigaction action = { .sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND };

	if (find_source(move, param_string(move->params, "disk"), error) < 0)
		return error->code;
	if (param_boolean(move->params, "cancel", false))
		return cancel(move, error);
	if (!destination)
		return error_set(error, -EINVAL, "give a DESTINATION, or --cancel");
	sigaction(SIGINT, &action, NULL);
	if (open_destination(move, destination, error) < 0) {
		discard_destination(move);
		return error->code;
	}
	return start(move, error) < 0 ? error->code : wait_for_end(move, error);
}

static int run_move(struct client *client, const json_t *params, struct error *error)
{
	struct move move = { .client = client, .params = params, .config = saved_fetch(client, error) };
	int result = move.config ? carry_out(&move, error) : error->code;

	json_decref(move.source);
	json_decref(move.config);
	return result;
}

static const struct param move_params[] = {
	PARAM_STRING("disk", NULL, "An exported file, device, volume or bdev, or its NQN.",
		     .traits = REQUIRED),
	PARAM_STRING("destination", NULL,
		     "A file, which is created if need be; a device, a volume or a bdev; or "
		     "nvme+tcp://HOST/NQN/NSID."),
	PARAM_U32("bandwidth", NULL, "The most MiB/s to copy."),
	PARAM_BOOLEAN("force", NULL,
		      "Proceed even if the destination holds data or lacks Compare and Write, or the source "
		      "is remote."),
	PARAM_BOOLEAN("cancel", NULL, "Cancel the disk's move, as Ctrl-C does."),
	{ 0 },
};

const struct command command_move = {
	{ "move", .help = "Move an exported disk to other storage while hosts use it.",
	  .positionals = "disk destination", .params = move_params },
	run_move,
};
