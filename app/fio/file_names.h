/* Mending a job's file names, which fio has split at every colon. */
#pragma once

#include "util/error.h"

struct thread_data;
struct fio_file;

int file_rename(struct fio_file *file, const char *name, struct error *error);

/* Joins the pieces of each URI. For a job that writes an I/O log, every transport string becomes a URI. */
int file_names_mend(struct thread_data *td, struct error *error);
