/*
 * Fencing the gateways that have left an image without closing it, whose writes may still be on their way.
 * Each gateway that can write holds a shared advisory lock on the image's header, and Ceph notes its address
 * there. Unlike the image's metadata, the lock does not pass to a clone or a copy.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "disk.h"

#define LOCK_NAME "heddle_gateway"
#define LIST_SIZE 32768	 /* For each of the holders' names, cookies and addresses. */
#define ANSWER_SECONDS 3 /* Twice this is past Linux's keep-alive time, when hosts give a gateway up. */
#define MAX_ROUNDS 8
#define DAY 86400
#define ENDED_SECONDS (7 * DAY)	       /* Far longer than a kernel keeps the data of a closed socket. */
#define SILENT_SECONDS (5 * 365 * DAY) /* It may be a paused virtual machine, which writes when it wakes. */

/* Each is a series of strings. */
struct holders {
	char clients[LIST_SIZE];
	char cookies[LIST_SIZE];
	char addresses[LIST_SIZE];
	ssize_t count;
};

struct holder {
	char *client;
	char *cookie;
	char *address;
};

struct answers {
	struct notify_ack_t *acks;
	size_t count;
	struct notify_timeout_t *timeouts;
};

static int list_holders(const struct disk *disk, struct holders *holders)
{
	char tag[256];
	size_t sizes[] = { sizeof(tag), LIST_SIZE, LIST_SIZE, LIST_SIZE };
	int is_exclusive;

	holders->count = rados_list_lockers(disk->pool, disk->header, LOCK_NAME, &is_exclusive, tag,
					    &sizes[0], holders->clients, &sizes[1], holders->cookies,
					    &sizes[2], holders->addresses, &sizes[3]);
	return holders->count < 0 ? (int)holders->count : 0;
}

static char *nth(char *strings, ssize_t index)
{
	while (index-- > 0)
		strings += strlen(strings) + 1;
	return strings;
}

static struct holder holder_at(struct holders *holders, ssize_t index)
{
	return (struct holder){ nth(holders->clients, index), nth(holders->cookies, index),
				nth(holders->addresses, index) };
}

/* Processes with the same text see the same process IDs. It is empty if that cannot be known. */
static void describe_pid_space(char *text, size_t size)
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
	struct stat status;
	char boot[40];

	text[0] = '\0';
	if (file && fscanf(file, "%39s", boot) == 1 && stat("/proc/self/ns/pid", &status) == 0)
		snprintf(text, size, "%s %ju ", boot, (uintmax_t)status.st_ino);
	if (file)
		fclose(file);
}

static bool has_exited(const struct holder *holder, const char *pid_space)
{
	size_t length = strlen(pid_space);

	return length > 0 && strncmp(holder->cookie, pid_space, length) == 0 &&
	       kill((pid_t)strtol(holder->cookie + length, NULL, 10), 0) < 0 && errno == ESRCH;
}

static bool has_answered(uint64_t client_id, const struct answers *answers)
{
	for (size_t i = 0; i < answers->count; i++) {
		if (answers->acks[i].notifier_id == client_id)
			return true;
	}
	return false;
}

static uint64_t client_id(const struct holder *holder)
{
	const char *dot = strchr(holder->client, '.');

	return dot ? strtoull(dot + 1, NULL, 10) : 0;
}

/* The lock goes only when the OSDs are bound to refuse its holder: they wait for the map that we have. */
static int fence(const struct disk *disk, const struct holder *holder, uint32_t seconds, const char *reason)
{
	int result = rados_blocklist_add(disk->connection->rados, holder->address, seconds);

	if (result >= 0)
		result = rados_wait_for_latest_osdmap(disk->connection->rados);
	if (result < 0)
		return result;
	heddle_log(HEDDLE_LOG_WARNING, "%s: the gateway at %s %s, so it is now on Ceph's blocklist",
		   disk->label, holder->address, reason);
	result = rados_break_lock(disk->pool, disk->header, LOCK_NAME, holder->client, holder->cookie);
	return result == -ENOENT ? 0 : result;
}

/* librbd acknowledges an empty notification, which it takes for a change of the header. */
static int ask_watchers(const struct disk *disk, struct answers *answers)
{
	char *reply = NULL;
	size_t length = 0;
	size_t timeout_count;
	int result = rados_notify2(disk->pool, disk->header, NULL, 0, ANSWER_SECONDS * 1000, &reply, &length);

	if (result >= 0 || (result == -ETIMEDOUT && reply))
		result = rados_decode_notify_response(reply, length, &answers->acks, &answers->count,
						      &answers->timeouts, &timeout_count);
	rados_buffer_free(reply);
	return result;
}

static bool is_listed(struct holders *holders, const struct holder *holder)
{
	for (ssize_t i = 0; i < holders->count; i++) {
		struct holder other = holder_at(holders, i);

		if (strcmp(other.client, holder->client) == 0 && strcmp(other.cookie, holder->cookie) == 0)
			return true;
	}
	return false;
}

/* A gateway watches for as long as it holds the lock, so only one that still holds it can be silent. */
static bool is_silent(struct holders *present, const struct holder *holder, const struct answers answers[2])
{
	return is_listed(present, holder) && !has_answered(client_id(holder), &answers[0]) &&
	       !has_answered(client_id(holder), &answers[1]);
}

static void free_answers(struct answers *answers)
{
	rados_free_notify_response(answers->acks, answers->count, answers->timeouts);
	*answers = (struct answers){ 0 };
}

/* If even our own answer is missing, the silence is the OSD's, and says nothing about the other gateways. */
static int ask_until_heard(const struct disk *disk, struct answers *answers)
{
	for (int round = 0; round < MAX_ROUNDS; round++) {
		int result = ask_watchers(disk, answers);

		if (result < 0 || has_answered(rados_get_instance_id(disk->connection->rados), answers))
			return result;
		free_answers(answers);
		sleep(1);
	}
	return -ETIMEDOUT;
}

static bool is_any_silent(struct holders *holders, const struct answers answers[2])
{
	for (ssize_t i = 0; i < holders->count; i++) {
		struct holder holder = holder_at(holders, i);

		if (is_silent(holders, &holder, answers))
			return true;
	}
	return false;
}

/* One that misses a notification gets another, later: after an OSD's restart it may not be watching yet. */
static int fence_silent(const struct disk *disk, struct holders *before, struct holders *after)
{
	struct answers answers[2] = { 0 };
	struct timespec second_round;

	clock_gettime(CLOCK_MONOTONIC, &second_round);
	second_round.tv_sec += ANSWER_SECONDS;

	int result = ask_until_heard(disk, &answers[0]);

	if (result >= 0)
		result = list_holders(disk, after);
	if (result >= 0 && is_any_silent(after, answers)) {
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &second_round, NULL);
		result = ask_until_heard(disk, &answers[1]);
		if (result >= 0)
			result = list_holders(disk, after);
	}
	for (ssize_t i = 0; result >= 0 && i < before->count; i++) {
		struct holder holder = holder_at(before, i);

		if (is_silent(after, &holder, answers))
			result = fence(disk, &holder, SILENT_SECONDS, "does not answer");
	}
	free_answers(&answers[0]);
	free_answers(&answers[1]);
	return result;
}

/* A predecessor on this machine is fenced first, which spares a restart the wait for its answer. */
int fence_others(const struct disk *disk)
{
	struct holders *holders = malloc(2 * sizeof(*holders));
	int result = holders ? list_holders(disk, holders) : -ENOMEM;
	bool has_others = false;

	for (ssize_t i = 0; result >= 0 && i < holders->count; i++) {
		struct holder holder = holder_at(holders, i);

		if (has_exited(&holder, disk->pid_space))
			result = fence(disk, &holder, ENDED_SECONDS, "has ended without closing the image");
		else
			has_others |= client_id(&holder) != rados_get_instance_id(disk->connection->rados);
	}
	if (result >= 0 && has_others)
		result = fence_silent(disk, &holders[0], &holders[1]);
	free(holders);
	return result;
}

static int find_header(struct disk *disk)
{
	uint8_t is_old_format;
	char id[64];
	int result = rbd_get_old_format(disk->image, &is_old_format);

	if (result >= 0 && !is_old_format)
		result = rbd_get_id(disk->image, id, sizeof(id));
	if (result < 0)
		return result;
	if (is_old_format)
		snprintf(disk->header, sizeof(disk->header), "%s.rbd", disk->image_name);
	else
		snprintf(disk->header, sizeof(disk->header), "rbd_header.%s", id);
	return 0;
}

int fence_join(struct disk *disk, struct fault *fault)
{
	static atomic_uint serial;

	describe_pid_space(disk->pid_space, sizeof(disk->pid_space));
	snprintf(disk->cookie, sizeof(disk->cookie), "%s%d %u", disk->pid_space, getpid(), serial++);

	int result = find_header(disk);

	if (result >= 0)
		result = fence_others(disk);
	if (result >= 0)
		result =
			rados_lock_shared(disk->pool, disk->header, LOCK_NAME, disk->cookie, "", "", NULL, 0);
	disk->has_joined = result >= 0;
	if (result >= 0)
		return 0;
	return fault_set(fault, result, "cannot fence the gateways that had it before: %s%s",
			 strerror(-result),
			 result == -EPERM || result == -EACCES
				 ? "; the user needs the capabilities of 'profile rbd' for mon and osd"
				 : "");
}

void fence_leave(struct disk *disk)
{
	if (disk->has_joined)
		rados_unlock(disk->pool, disk->header, LOCK_NAME, disk->cookie);
}
