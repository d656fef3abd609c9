/* The engine that fio loads: a job's life, from the sizes of its files to its last disconnect. */
#include "job.h"

#include <poll.h>
#include <sys/mman.h>

#include "file_names.h"
#include "shared.h"
#include "util/library_error.h"

#define HUGE_PAGE_SIZE (2 * MIB)

/* With LD_PRELOAD, the programs that fio starts load the engine too. */
#pragma weak register_ioengine

static int no_namespace(uint32_t nsid, struct error *error)
{
	if (!nsid)
		return error_set(error, -ENODEV, "the controller has no namespace");
	return error_set(error, -ENODEV, "the controller has no namespace %u", nsid);
}

static int resolve(const struct thread_data *td, const struct catalog *catalog, const struct fio_file *file,
		   struct attachment *attachment, uint32_t *nsid, struct error *error)
{
	if (catalog_resolve(catalog, file->file_name, attachment, nsid, error))
		return error->code;
	if (attachment_uses_pcie(attachment) && !td->o.use_thread)
		return error_set(error, -EINVAL, "processes cannot share a PCIe device: add thread=1");
	return 0;
}

static int measure_file(const struct thread_data *td, const struct catalog *catalog, struct fio_file *file,
			struct error *error)
{
	const struct namespace_size *sizes;
	struct attachment attachment;
	uint32_t nsid;
	size_t count;

	if (resolve(td, catalog, file, &attachment, &nsid, error) ||
	    shared_survey(td, &attachment, &sizes, &count, error))
		return error->code;
	for (size_t i = 0; i < count; i++) {
		if (nsid && sizes[i].id != nsid)
			continue;
		file->real_file_size = sizes[i].bytes;
		file->filetype = FIO_TYPE_BLOCK;
		fio_file_set_size_known(file);
		return 0;
	}
	return no_namespace(nsid, error);
}

static bool names_every_bdev(const struct thread_data *td)
{
	return td->o.nr_files == 1 && strcmp(td->files[0]->file_name, "*") == 0;
}

static int add_bdev(struct thread_data *td, const char *name, struct error *error)
{
	if (!names_every_bdev(td)) {
		td->o.open_files += !fio_option_is_set(&td->o, open_files);
		add_file(td, name, 0, 1);
		return 0;
	}
	return file_rename(td->files[0], name, error);
}

static bool fits_block_sizes(const struct thread_data *td, uint32_t block_size)
{
	return (!td_read(td) || td->o.min_bs[DDIR_READ] % block_size == 0) &&
	       (!td_write(td) || td->o.min_bs[DDIR_WRITE] % block_size == 0) &&
	       (!td_trim(td) || td->o.min_bs[DDIR_TRIM] % block_size == 0);
}

/* Why the job cannot use a namespace that it has not named, or NULL. */
static const char *find_obstacle(const struct thread_data *td, const struct catalog *catalog,
				 const char *name, const struct namespace_size *size)
{
	if (size->has_metadata)
		return "it has metadata";
	if (!fits_block_sizes(td, size->block_size))
		return "bs is not a multiple of its block size";
	return catalog_is_claimed(catalog, name) ? "an entry that the engine has skipped uses it" : NULL;
}

/* As in SPDK, "filename=*" stands for every bdev of the configuration file. */
static int expand_star(struct thread_data *td, const struct catalog *catalog, struct error *error)
{
	if (!names_every_bdev(td))
		return 0;
	for (size_t i = 0; i < catalog->count; i++) {
		const struct attachment *attachment = &catalog->attachments[i];
		const struct namespace_size *sizes;
		size_t count;

		if (shared_survey(td, attachment, &sizes, &count, error))
			return error_prefix(error, "%s", attachment->name);
		for (size_t j = 0; j < count; j++) {
			char name[ATTACHMENT_NAME_SIZE + 16];

			snprintf(name, sizeof(name), "%sn%u", attachment->name, sizes[j].id);

			const char *obstacle = find_obstacle(td, catalog, name, &sizes[j]);

			if (obstacle)
				fprintf(stderr, "heddle: %s is left out: %s\n", name, obstacle);
			else if (add_bdev(td, name, error))
				return error->code;
		}
	}
	if (catalog->count && names_every_bdev(td))
		return error_set(error, -ENODEV, "%s has no bdev that this job can use", catalog->path);
	return 0;
}

/* What follows an unescaped colon has become a file of its own. Say so before connecting to half an NQN. */
static int check_colons(const struct thread_data *td, const struct catalog *catalog, struct error *error)
{
	for (unsigned int i = 1; !catalog->path && i < td->files_index; i++) {
		const char *before = td->files[i - 1]->file_name;
		const char *name = td->files[i]->file_name;

		if (strcasestr(before, "trtype") && !strcasestr(name, "trtype") && !nvme_is_uri(name))
			return error_set(
				error, -EINVAL,
				"fio has split the file name at the colon between '%s' and '%s': write "
				"a URI such as nvme+tcp://HOST:PORT/NQN/1; or key=value, \\: for a colon in "
				"a "
				"value, and PCI addresses with dots",
				before, name);
	}
	return 0;
}

static int measure_files(struct thread_data *td, const struct catalog *catalog, struct error *error)
{
	if (expand_star(td, catalog, error) || check_colons(td, catalog, error) || file_names_mend(td, error))
		return error->code;
	for (unsigned int i = 0; i < td->files_index; i++) {
		if (measure_file(td, catalog, td->files[i], error))
			return error_prefix(error, "%s", td->files[i]->file_name);
	}
	return 0;
}

/* Runs in fio's first process, before any job starts; with create_serialize=0, in the job after init. */
static int setup(struct thread_data *td)
{
	struct catalog catalog;
	struct error error;
	bool failed = settings_load(td, &catalog, &error) || measure_files(td, &catalog, &error);

	catalog_free(&catalog);
	return failed ? job_fail(td, &error) : 0;
}

static struct channel *add_channel(struct thread_data *td, struct heddle_controller *controller,
				   struct error *error)
{
	struct job *job = td->io_ops_data;
	struct pollfd *watched = reallocarray(job->watched, job->channel_count + 1, sizeof(*watched));
	struct channel *channel = watched ? calloc(1, sizeof(*channel)) : NULL;

	if (watched)
		job->watched = watched;
	if (!channel) {
		error_format_errno(error, -ENOMEM, "cannot make a queue");
		return NULL;
	}
	if (shared_queue_create(td, controller, td->o.iodepth, &channel->queue, error)) {
		free(channel);
		return NULL;
	}
	channel->controller = controller;
	list_append(&job->channels, &channel->link);
	job->channel_count++;
	return channel;
}

static struct channel *find_channel(struct thread_data *td, const struct attachment *attachment,
				    struct error *error)
{
	struct job *job = td->io_ops_data;
	struct heddle_controller *controller;

	if (shared_controller_get(td, attachment, &controller, error))
		return NULL;
	list_for_each(struct channel, channel, &job->channels, link) {
		if (channel->controller == controller) {
			shared_controller_put(controller);
			return channel;
		}
	}

	struct channel *channel = add_channel(td, controller, error);

	if (!channel)
		shared_controller_put(controller);
	return channel;
}

static int bind_file(struct thread_data *td, struct fio_file *file, struct error *error)
{
	struct job *job = td->io_ops_data;
	struct heddle_namespace_info info = { .size = sizeof(info) };
	struct attachment attachment;
	uint32_t nsid;

	if (resolve(td, &job->catalog, file, &attachment, &nsid, error))
		return error->code;

	struct channel *channel = find_channel(td, &attachment, error);

	if (!channel)
		return error->code;

	struct heddle_namespace *ns = nsid ? heddle_namespace_find(channel->controller, nsid)
					   : heddle_namespace_next(channel->controller, NULL);

	if (!ns)
		return no_namespace(nsid, error);
	heddle_namespace_get_info(ns, &info);
	if (info.metadata_size)
		return error_set(error, -EOPNOTSUPP, "the namespace has metadata, which is not supported");

	struct disk *disk = malloc(sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "cannot open it");
	*disk = (struct disk){ .channel = channel, .ns = ns, .block_size = info.block_size };
	list_append(&job->disks, &disk->link);
	FILE_SET_ENG_DATA(file, disk);
	return 0;
}

/* A file stays connected until the job ends, however often fio closes and opens it. */
static int open_file(struct thread_data *td, struct fio_file *file)
{
	struct error error;

	if (FILE_ENG_DATA(file) || bind_file(td, file, &error) == 0)
		return 0;
	error_prefix(&error, "%s", file->file_name);
	return job_fail(td, &error);
}

/* Connects here and not at the first open, which fio counts as run time. cleanup() follows a failure too. */
static int init(struct thread_data *td)
{
	struct job *job = calloc(1, sizeof(*job));
	struct error error;

	if (job) {
		list_init(&job->channels);
		list_init(&job->disks);
		job->completions = calloc(td->o.iodepth, sizeof(*job->completions));
	}
	td->io_ops_data = job;
	if (!job || !job->completions) {
		error_format_errno(&error, -ENOMEM, "cannot start the job");
		return job_fail(td, &error);
	}
	if (settings_load(td, &job->catalog, &error) || shared_context_get(&job->context, &error) ||
	    expand_star(td, &job->catalog, &error) || file_names_mend(td, &error))
		return job_fail(td, &error);
	for (unsigned int i = 0; i < td->files_index; i++) {
		if (open_file(td, td->files[i]))
			return 1;
	}
	return 0;
}

/* fio itself goes on after it has failed to get its buffers. */
static int post_init(struct thread_data *td)
{
	return td->error != 0;
}

static void close_channels(struct job *job)
{
	for (struct channel *channel; (channel = list_pop(&job->channels, struct channel, link));) {
		heddle_queue_destroy(channel->queue);
		shared_controller_put(channel->controller);
		free(channel);
	}
	job->outstanding = 0;
}

/* The engine owns the buffers, so that they are registered once, and for exactly as long as they exist. */
static int allocate_buffers(struct thread_data *td, size_t size)
{
	struct job *job = td->io_ops_data;
	size_t alignment = size >= MIB ? HUGE_PAGE_SIZE : (size_t)sysconf(_SC_PAGESIZE);
	struct heddle_error cause;
	struct error error;

	size = ROUND_UP(size, alignment);
	job->buffers = aligned_alloc(alignment, size);
	if (!job->buffers) {
		error_format(&error, -ENOMEM, "no memory for %zu MiB of buffers: lower bs or iodepth",
			     size / MIB);
		return job_fail(td, &error);
	}
	madvise(job->buffers, size, MADV_HUGEPAGE);
	if (heddle_region_register(job->context, job->buffers, size, &job->region, &cause)) {
		error_from_library(&error, &cause);
		return job_fail(td, &error);
	}
	td->orig_buffer = job->buffers;
	return 0;
}

static void free_buffers(struct thread_data *td)
{
	struct job *job = td->io_ops_data;

	if (!job)
		return;
	/* A job that ends with an error may leave I/O behind, and does this before cleanup(). */
	if (job->outstanding)
		close_channels(job);
	heddle_region_deregister(job->region);
	free(job->buffers);
	job->region = NULL;
	job->buffers = NULL;
}

static void cleanup(struct thread_data *td)
{
	struct job *job = td->io_ops_data;

	if (!job)
		return;
	close_channels(job);
	if (job->context)
		shared_context_put();
	list_for_each_safe(struct disk, disk, &job->disks, link)
		free(disk);
	catalog_free(&job->catalog);
	free(job->completions);
	free(job->watched);
	free(job);
}

/* There is no cache to drop, and no file of that name to unlink. */
static int do_nothing(struct thread_data *td, struct fio_file *file)
{
	return 0;
}

__attribute__((visibility("default"))) struct ioengine_ops ioengine = {
	.name = "heddle",
	.version = FIO_IOOPS_VERSION,
	.flags = FIO_RAWIO | FIO_NOEXTEND | FIO_NODISKUTIL | FIO_MEMALIGN | FIO_DISKLESSIO | ISSUE_TIME_FLAG,
	.setup = setup,
	.init = init,
	.post_init = post_init,
	.queue = job_queue,
	.commit = job_commit,
	.getevents = job_get_events,
	.event = job_event,
	.cleanup = cleanup,
	.open_file = open_file,
	.close_file = do_nothing,
	.invalidate = do_nothing,
	.unlink_file = do_nothing,
	.iomem_alloc = allocate_buffers,
	.iomem_free = free_buffers,
	.options = settings_options,
	.option_struct_size = sizeof(struct settings),
};

/* SPDK's jobs often preload the engine and call it by name. */
static __attribute__((constructor)) void register_names(void)
{
	static const char *const names[] = { "heddle", "spdk", "spdk_bdev" };
	static struct ioengine_ops named[ARRAY_SIZE(names)];

	for (size_t i = 0; register_ioengine && i < ARRAY_SIZE(names); i++) {
		named[i] = ioengine;
		named[i].name = names[i];
		register_ioengine(&named[i]);
	}
}
