/*
 * Submits and reaps a job's I/O.
 *
 * By default fio takes one completion, submits one I/O and commits it, which would be a system call for
 * each. So completions are reaped in batches and handed out singly, and while some remain, a commit waits
 * for the I/Os that are about to replace them. When none remain, as always at depth 1, it sends at once.
 */
#include "job.h"

#include <poll.h>

#include "terminate.h"
#include "util/text.h"

#define LEAST_BATCH 32U
#define MOST_BATCH 64U
#define BATCH_BYTES (128 * KIB)

/* A waiting job first lets others have its core, and later sleeps. */
#define YIELD_AFTER (50 * MICROSECOND)
#define SLEEP_AFTER MILLISECOND

/* How long a job whose time is up waits without a completion: with no live path, and with one. */
#define RECONNECT_GRACE (3 * SECOND)
#define LONGEST_DRAIN (30 * SECOND)

/* Half of the depth, so that the target works on one batch while fio makes the next. */
static unsigned int batch_of(const struct thread_data *td)
{
	return MIN(MAX(td->o.iodepth / 2, LEAST_BATCH), MOST_BATCH);
}

static void log_error_line(const struct error *error)
{
	char line[ERROR_MESSAGE_SIZE];

	text_escape(line, sizeof(line), error->message);
	log_err("heddle: %s\n", line);
}

int job_fail(struct thread_data *td, const struct error *error)
{
	log_error_line(error);
	td_verror(td, -error->code, "heddle");
	return 1;
}

static void fail_io(struct thread_data *td, struct io_u *io_u, struct error *error)
{
	struct job *job = td->io_ops_data;

	io_u->error = (unsigned int)-error->code;
	if (ddir_sync(io_u->ddir)) {
		/* fio does not look at the outcome of a sync that was queued. */
		error_prefix(error, "%s: flush", io_u->file->file_name);
		job_fail(td, error);
		return;
	}
	error_prefix(error, "%s: %s of %llu bytes at offset %llu", io_u->file->file_name,
		     io_ddir_name(io_u->ddir), io_u->xfer_buflen, io_u->offset);
	/* fio has a line for each I/O that fails. The cause is worth one only when it is new. */
	if (io_u->error != job->last_error)
		log_error_line(error);
	job->last_error = io_u->error;
}

static __attribute__((cold, noinline)) void note_refusal(struct thread_data *td, struct io_u *io_u, int code)
{
	const struct disk *disk = FILE_ENG_DATA(io_u->file);
	struct error error;

	if (code == -EINVAL)
		error_format(&error, code, "bs and offset must be multiples of the block size, %u",
			     disk->block_size);
	else if (code == -ERANGE)
		error_format(&error, code, "that is past the end of the namespace");
	else if (code == -ENODEV)
		error_format(&error, code, "the namespace was removed");
	else if (code == -EOPNOTSUPP)
		error_format(&error, code, "the namespace does not support that");
	else
		error_format_errno(&error, code, "cannot submit it");
	fail_io(td, io_u, &error);
}

static __attribute__((cold, noinline)) void note_failure(struct thread_data *td,
							 const struct channel *channel,
							 const struct heddle_completion *completion)
{
	struct error error = { .code = completion->error };

	heddle_completion_describe(channel->controller, completion, error.message, sizeof(error.message));
	fail_io(td, completion->user, &error);
}

static struct heddle_io describe(const struct thread_data *td, struct io_u *io_u, struct heddle_namespace *ns)
{
	struct heddle_io io = { .op = HEDDLE_OP_FLUSH, .ns = ns, .user = io_u };

	if (ddir_sync(io_u->ddir))
		return io;
	io.offset = io_u->offset;
	io.length = io_u->xfer_buflen;
	if (io_u->ddir == DDIR_TRIM) {
		io.op = HEDDLE_OP_DEALLOCATE;
		return io;
	}
	io.op = io_u->ddir == DDIR_WRITE ? HEDDLE_OP_WRITE : HEDDLE_OP_READ;
	io.flags = io_u->ddir == DDIR_WRITE && td->o.sync_io ? HEDDLE_IO_FUA : 0;
	io.buffer = io_u->xfer_buf;
	return io;
}

enum fio_q_status job_queue(struct thread_data *td, struct io_u *io_u)
{
	struct job *job = td->io_ops_data;
	const struct disk *disk = FILE_ENG_DATA(io_u->file);
	struct channel *channel = disk->channel;
	struct heddle_io io = describe(td, io_u, disk->ns);
	int result = heddle_queue_submit(channel->queue, &io);

	if (result) {
		note_refusal(td, io_u, result);
		return FIO_Q_COMPLETED;
	}
	job->outstanding++;
	channel->outstanding++;
	channel->unsent++;
	channel->unsent_bytes += io.op == HEDDLE_OP_WRITE ? io.length : 0;
	/* The completion latency starts here, so it includes the sending and any wait for a batch. */
	if (ISSUE_TIME_FLAG != 0 && fio_fill_issue_time(td)) {
		fio_gettime(&io_u->issue_time, NULL);
		if (ddir_rw(io_u->ddir))
			io_u_queued(td, io_u);
		if (td->o.read_iolog_file)
			td->last_issue = io_u->issue_time;
	}
	return FIO_Q_QUEUED;
}

int job_commit(struct thread_data *td)
{
	struct job *job = td->io_ops_data;
	bool more_to_come = job->next < job->end;

	list_for_each(struct channel, channel, &job->channels, link) {
		if (!channel->unsent ||
		    (more_to_come && channel->unsent < batch_of(td) && channel->unsent_bytes < BATCH_BYTES))
			continue;
		heddle_queue_send(channel->queue);
		io_u_mark_submit(td, channel->unsent);
		channel->unsent = 0;
		channel->unsent_bytes = 0;
	}
	return 0;
}

/* Returns whether anything had completed. */
static bool reap(struct thread_data *td, struct job *job, unsigned int batch)
{
	unsigned int before = job->outstanding;

	list_for_each(struct channel, channel, &job->channels, link) {
		if (!channel->outstanding)
			continue;

		struct heddle_completion *completions = job->completions + job->end;
		unsigned int count = (unsigned int)heddle_queue_poll(channel->queue, completions,
								     MIN(batch, channel->outstanding));

		if (channel->unsent)
			io_u_mark_submit(td, channel->unsent);
		channel->unsent = 0;
		channel->unsent_bytes = 0;
		channel->outstanding -= count;
		job->outstanding -= count;
		job->end += count;
		for (unsigned int i = 0; i < count; i++) {
			if (completions[i].error)
				note_failure(td, channel, &completions[i]);
		}
	}
	return job->outstanding != before;
}

static void sleep_until_ready(struct job *job, int timeout_ms)
{
	nfds_t count = 0;

	list_for_each(struct channel, channel, &job->channels, link) {
		if (!channel->outstanding)
			continue;

		int limit = heddle_queue_arm(channel->queue);

		if (limit != HEDDLE_FOREVER)
			timeout_ms = MIN(timeout_ms, limit);
		job->watched[count++] = (struct pollfd){ heddle_queue_fd(channel->queue), POLLIN, 0 };
	}
	poll(job->watched, count, timeout_ms);
}

static void cancel_all(struct job *job)
{
	list_for_each(struct channel, channel, &job->channels, link)
		heddle_queue_cancel(channel->queue, NULL);
}

static bool has_live_path(const struct heddle_controller *controller)
{
	struct heddle_path_info path = { .size = sizeof(path) };

	for (unsigned int i = 0; heddle_path_get_info(controller, i, NULL, &path) == 0; i++) {
		if (path.state == HEDDLE_PATH_LIVE)
			return true;
	}
	return false;
}

/*
 * A job whose time is up is more patient, since writes may be waiting out a failover. But it too needs a
 * limit, because Ctrl-C no longer reaches it.
 */
static bool should_give_up(const struct thread_data *td, struct job *job, uint64_t idle_time)
{
	enum terminate_cause cause = terminate_cause(td);

	if (cause != TERMINATE_AFTER_RUNTIME)
		return cause == TERMINATE_EARLY;
	list_for_each(struct channel, channel, &job->channels, link) {
		if (channel->outstanding && idle_time >= RECONNECT_GRACE &&
		    !has_live_path(channel->controller))
			return true;
	}
	return idle_time >= LONGEST_DRAIN;
}

static void wait_for_events(struct thread_data *td, struct job *job, unsigned int minimum, unsigned int batch,
			    const struct timespec *timeout)
{
	const struct settings *settings = td->eo;
	uint64_t idle_since = clock_now();
	uint64_t deadline =
		timeout ? idle_since + (uint64_t)timeout->tv_sec * SECOND + (uint64_t)timeout->tv_nsec
			: NEVER;

	for (;;) {
		bool progress = reap(td, job, batch);

		if (job->end >= minimum || !job->outstanding)
			return;

		uint64_t now = clock_now();

		if (now >= deadline)
			return;
		if (progress)
			idle_since = now;
		if (now - idle_since >= TERMINATE_GRACE && !job->gave_up)
			job->gave_up = should_give_up(td, job, now - idle_since);
		if (job->gave_up)
			cancel_all(job);
		if (settings->interrupts || now - idle_since >= SLEEP_AFTER)
			sleep_until_ready(job, (int)MIN(TERMINATE_CHECK_MS, (deadline - now) / MILLISECOND));
		else if (now - idle_since >= YIELD_AFTER)
			sched_yield();
	}
}

int job_get_events(struct thread_data *td, unsigned int minimum, unsigned int maximum,
		   const struct timespec *timeout)
{
	struct job *job = td->io_ops_data;
	unsigned int ready = job->end - job->next;

	if (ready < MAX(minimum, 1U)) {
		unsigned int batch = MAX(maximum, batch_of(td));

		memmove(job->completions, job->completions + job->next, ready * sizeof(*job->completions));
		job->next = 0;
		job->end = ready;
		reap(td, job, batch);
		if (job->end < minimum)
			wait_for_events(td, job, minimum, batch, timeout);
	}
	job->given = job->next;
	job->next += MIN(job->end - job->next, maximum);
	return (int)(job->next - job->given);
}

struct io_u *job_event(struct thread_data *td, int index)
{
	const struct job *job = td->io_ops_data;

	return job->completions[job->given + (unsigned int)index].user;
}
