/* fio makes a file of each piece of "filename" before an engine can look at it. */
#include "file_names.h"

#include <smalloc.h>

#include "nvme/transport_id.h"
#include "settings.h"
#include "util/text.h"

int file_rename(struct fio_file *file, const char *name, struct error *error)
{
	char *copy = smalloc_strdup(name);

	if (!copy)
		return error_set_errno(error, -ENOMEM, "cannot add %s", name);
	sfree(file->file_name);
	file->file_name = copy;
	return 0;
}

/* fio drops the second colon of "::". If `option` begins with `joined` but for those, copies that part. */
static bool copy_if_equal(const char *option, char joined[NVME_URI_SIZE])
{
	const char *at = option;

	for (const char *wanted = joined; *wanted; wanted++, at++) {
		if (*at != *wanted)
			return false;
		while (at[0] == ':' && at[1] == ':')
			at++;
	}
	if (*at && *at != ':')
		return false;
	return snprintf(joined, NVME_URI_SIZE, "%.*s", (int)(at - option), option) > 0;
}

/* Returns the index of the first file that is no piece of the URI at `first`. */
static unsigned int join_pieces(const struct thread_data *td, unsigned int first, char joined[NVME_URI_SIZE])
{
	unsigned int next = first + 1;

	text_copy(joined, NVME_URI_SIZE, td->files[first]->file_name);
	for (; next < td->files_index; next++) {
		const char *piece = td->files[next]->file_name;
		size_t length = strlen(joined);

		if (nvme_is_uri(piece) || strcasestr(piece, "trtype="))
			break;
		snprintf(joined + length, NVME_URI_SIZE - length, ":%s", piece);
	}
	for (const char *at = td->o.filename; at && *at && !copy_if_equal(at, joined);)
		at++;
	return next;
}

static void remove_files(struct thread_data *td, unsigned int first, unsigned int end)
{
	for (unsigned int i = first; i < end; i++)
		fio_file_free(td->files[i]);
	for (unsigned int i = end; i < td->files_index; i++) {
		td->files[i]->fileno = (int)(i - end + first);
		td->files[i - end + first] = td->files[i];
	}
	td->files_index -= end - first;
	td->files[td->files_index] = NULL;
	td->o.nr_files = MIN(td->o.nr_files, td->files_index);
	td->o.open_files = MIN(td->o.open_files, td->o.nr_files);
}

static int mend_uri(struct thread_data *td, unsigned int index, struct error *error)
{
	char joined[NVME_URI_SIZE];
	unsigned int end = join_pieces(td, index, joined);

	if (end == index + 1)
		return 0;
	/* fio has made its distribution for the number of pieces. */
	if (td->o.file_service_type & __FIO_FSERVICE_NONUNIFORM)
		return error_set(error, -EINVAL,
				 "with this file_service_type, write \\: for each colon of %s", joined);
	remove_files(td, index + 1, end);
	return file_rename(td->files[index], joined, error);
}

int file_names_mend(struct thread_data *td, struct error *error)
{
	for (unsigned int i = 0; i < td->files_index; i++) {
		const char *name = td->files[i]->file_name;
		struct nvme_transport_id id;
		char uri[NVME_URI_SIZE];
		struct error ignored;
		int result = 0;

		if (nvme_is_uri(name))
			result = mend_uri(td, i, error);
		/* fio cannot read a name with spaces back from its log. */
		else if (td->o.write_iolog_file && nvme_transport_id_parse(&id, name, &ignored) == 0)
			result = file_rename(td->files[i], nvme_transport_id_format_uri(uri, &id), error);
		if (result < 0)
			return result;
	}
	return 0;
}
