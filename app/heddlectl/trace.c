/* trace: a target's trace as a list of events, as a summary, or as a timeline for Perfetto. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>

#include "command.h"
#include "nvme/status.h"
#include "trace_summary.h"
#include "util/text.h"

static void print_events(const struct trace *trace)
{
	char text[COMMAND_TEXT_SIZE];

	printf("%14s %4s  %-9s  %-12s  %-11s  %s\n", "TIME (us)", "CORE", "GROUP", "OBJECT", "EVENT",
	       "DETAILS");
	for (const struct event *event = trace->events; event < trace->events + trace->count; event++) {
		printf("%14.3f %4d  %-9s  %12" PRIx64 "  %-11s", event->time, event->core,
		       trace_group_name(event_group(event)), event->entry.object, event_name(event));
		if (event_kind(event) == TRACE_BEGIN)
			printf("  %s", command_describe(event, text));
		else if (event->begin)
			printf("  after %.3f us", event->time - event->begin->time);
		if (event_kind(event) == TRACE_END && event->entry.status != NVME_STATUS_SUCCESS)
			printf("  %s", nvme_status_name(event->entry.status));
		putchar('\n');
	}
}

/* One end of a slice, in the Trace Event format. Slices with one ID nest, and those of others may overlap. */
static void write_mark(FILE *stream, const struct event *begin, const struct event *at, const char *phase,
		       const char *name, json_t *details)
{
	json_t *mark =
		json_pack("{s:s, s:s, s:s, s:I, s:i, s:i, s:f, s:o*}", "name", name, "cat",
			  trace_group_name(event_group(begin)), "ph", phase, "id", (json_int_t)begin->order,
			  "pid", begin->core + 1, "tid", begin->core + 1, "ts", at->time, "args", details);

	if (mark) {
		fputs(",\n", stream);
		json_dumpf(mark, stream, JSON_COMPACT | JSON_REAL_PRECISION(15));
	}
	json_decref(mark);
}

/* A command that had not ended, and its last stage, stay open to the end of the timeline. */
static void write_command(FILE *stream, const struct event *begin)
{
	const struct event *event = begin->next;
	char text[COMMAND_TEXT_SIZE];
	char name[COMMAND_TEXT_SIZE];

	snprintf(name, sizeof(name), "%s %s", trace_group_name(event_group(begin)), command_name(begin));
	write_mark(stream, begin, begin, "b", name,
		   json_pack("{s:s}", "command", command_describe(begin, text)));
	for (; event && event_kind(event) != TRACE_END; event = event->next) {
		write_mark(stream, begin, event, "b", event_name(event), NULL);
		if (event->next)
			write_mark(stream, begin, event->next, "e", event_name(event), NULL);
	}
	if (event)
		write_mark(stream, begin, event, "e", name,
			   json_pack("{s:s}", "status", nvme_status_name(event->entry.status)));
}

static void name_cores(FILE *stream, const struct trace *trace)
{
	cpu_set_t named;

	CPU_ZERO(&named);
	for (const struct event *event = trace->events; event < trace->events + trace->count; event++) {
		if (CPU_ISSET(event->core, &named))
			continue;
		CPU_SET(event->core, &named);
		fprintf(stream,
			",\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,\"args\":{\"name\":\"core "
			"%d\"}}",
			event->core + 1, event->core);
	}
}

static int write_timeline(const struct trace *trace, const char *path, struct error *error)
{
	FILE *stream = fopen(path, "we");

	if (!stream)
		return error_set_errno(error, -errno, "cannot create %s", path);
	fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
	      "{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":0,\"args\":{\"name\":\"nvmf_tgt\"}}",
	      stream);
	name_cores(stream, trace);
	for (const struct event *event = trace->events; event < trace->events + trace->count; event++) {
		if (event->begin == event)
			write_command(stream, event);
	}
	fputs("\n]}\n", stream);

	bool failed = ferror(stream);

	if (fclose(stream) != 0 || failed)
		return error_set_errno(error, errno ? -errno : -EIO, "cannot write %s", path);
	return 0;
}

static int find_file(struct client *client, const json_t *params, char path[PATH_MAX], struct error *error)
{
	const char *file = param_string(params, "file");
	int64_t pid = param_number(params, "pid", 0);

	if (file && pid)
		return error_set(error, -EINVAL, "give --pid or --file, not both");
	if (file || pid) {
		if (file)
			text_copy(path, PATH_MAX, file);
		else
			snprintf(path, PATH_MAX, TRACE_PATH_PREFIX "%" PRId64, pid);
		return 0;
	}

	json_t *info = client_query(client, "trace_get_info", json_object(), error);

	if (!info)
		return error_prefix(error, "for the trace of a dead target, give --pid");
	file = param_string(info, "tpoint_shm_path");
	text_copy(path, PATH_MAX, file ? file : "");
	json_decref(info);
	if (path[0] == '\0')
		return error_set(
			error, -ENOENT,
			"tracing has never been on; start it with 'heddlectl trace_enable_tpoint_group all'");
	return 0;
}

static int show_trace(struct client *client, const json_t *params, struct error *error)
{
	const char *timeline = param_string(params, "perfetto");
	bool summary = param_boolean(params, "summary", false);
	char path[PATH_MAX];
	struct trace trace;

	if (find_file(client, params, path, error) < 0 || trace_read(path, &trace, error) < 0)
		return error->code;

	if (client->stream)
		trace_set_bdevs(client_query(client, "bdev_get_bdevs", json_object(), &(struct error){ 0 }));

	int result = timeline ? write_timeline(&trace, timeline, error) : 0;

	if (result == 0 && summary)
		result = trace_print_summary(&trace, error);
	if (!timeline && !summary)
		print_events(&trace);
	trace_set_bdevs(NULL);
	trace_free(&trace);
	return result;
}

const struct command command_trace = {
	{ "trace", .help = "List the events in the target's trace.",
	  .params =
		  PARAMS(PARAM_BOOLEAN("summary", NULL,
				       "Show percentiles for each stage, and the slowest commands."),
			 PARAM_STRING("perfetto", NULL, "Write a timeline for ui.perfetto.dev to this file."),
			 PARAM_INTEGER("pid", "-p", "Read the trace of this process, which may be dead.",
				       .minimum = 1, .maximum = INT32_MAX),
			 PARAM_STRING("file", "-f", "Read a copy of a trace.")) },
	show_trace,
};
