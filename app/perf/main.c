/* heddle-perf: a load generator for NVMe namespaces, with spdk_nvme_perf's flags and results. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "report.h"
#include "util/text.h"

/* Each queue takes a few descriptors, and the usual soft limit is only 1024. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int run(const struct options *options, struct error *error)
{
	struct load load = { 0 };
	struct disks disks;
	char failure[ERROR_MESSAGE_SIZE];

	raise_descriptor_limit();
	if (!options->json)
		puts("Initializing NVMe Controllers");

	int result = disks_open(&disks, options, error);

	if (!result)
		result = load_plan(&load, &disks, options, error);
	if (!result)
		result = load_run(&load, disks.context, error);
	if (result)
		text_escape(failure, sizeof(failure), error->message);
	if (options->json && report_json(&load, result ? failure : NULL) && !result)
		result = error_set_errno(error, -ENOMEM, "cannot print the results");
	if (!options->json && load.started)
		report_table(&load);
	if ((fflush(stdout) || ferror(stdout)) && !result)
		result = error_set(error, -EIO, "cannot write the results to standard output");
	load_free(&load);
	disks_close(&disks);
	return result;
}

int main(int argc, char **argv)
{
	struct options options;
	struct error error;
	char message[ERROR_MESSAGE_SIZE];
	int result = options_parse(&options, argc, argv, &error);

	if (!result && options.help)
		options_print_help();
	else if (!result && options.version)
		printf("heddle-perf %s\n", heddle_version());
	else if (!result)
		result = run(&options, &error);
	options_free(&options);
	if (!result)
		return EXIT_SUCCESS;
	text_escape(message, sizeof(message), error.message);
	fprintf(stderr, "heddle-perf: %s\n", message);
	return EXIT_FAILURE;
}
