/* Prometheus' text format. Connections are left out: they would make new series without end. */
#include "control/prometheus.h"

#include <inttypes.h>
#include <stdarg.h>

#include "schema/latency.h"
#include "schema/schema.h"
#include "util/clock.h"

/* Limits of the report's buckets, so that nothing is estimated: 2^12 ns, or 4 us, to 2^34 ns, or 17 s. */
#define FIRST_LIMIT_BITS 12
#define LAST_LIMIT_BITS 34
#define LIMIT_STEP_BITS 2

struct family {
	const char *array; /* In the report. */
	const char *name;
	const char *labels[4]; /* Members of each entry. */
	bool has_buffers;
};

struct series {
	const char *member;
	const char *label; /* One more, with its value; or NULL. */
};

struct metric {
	const char *name;
	const char *type;
	const char *help;
	struct series series[5];
	bool is_time;
};

static const struct family reactors = { "reactors", "reactor", { "core" }, true };
static const struct family hosts = { "hosts", "host", { "hostnqn" }, true };
static const struct family namespaces = { "namespaces", "namespace", { "subnqn", "nsid", "bdev" }, true };
static const struct family bdevs = { "bdevs", "bdev", { "bdev" }, false };

static const struct metric io_metrics[] = {
	{ "operations_total", "counter", "Commands that succeeded.",
	  .series = { { "reads", "operation=\"read\"" },
		      { "writes", "operation=\"write\"" },
		      { "others", "operation=\"other\"" } } },
	{ "transferred_bytes_total", "counter", "Bytes of the reads and writes that succeeded.",
	  .series = { { "bytes_read", "operation=\"read\"" }, { "bytes_written", "operation=\"write\"" } } },
	{ "errors_total", "counter", "Commands that failed.", .series = { { "errors", NULL } } },
	{ "commands_in_flight", "gauge", "Commands in flight, by what they wait for.",
	  .series = { { "in_flight_backend", "reason=\"backend\"" },
		      { "in_flight_buffers", "reason=\"buffers\"" },
		      { "in_flight_rate_limit", "reason=\"rate_limit\"" },
		      { "in_flight_peer", "reason=\"peer\"" } } },
	{ "oldest_command_seconds", "gauge", "The age of the oldest command in flight.",
	  .series = { { "oldest_backend_ns", "reason=\"backend\"" },
		      { "oldest_buffers_ns", "reason=\"buffers\"" },
		      { "oldest_rate_limit_ns", "reason=\"rate_limit\"" },
		      { "oldest_peer_ns", "reason=\"peer\"" } },
	  .is_time = true },
};

static const struct metric buffer_waits = { "buffer_waits_total", "counter",
					    "Commands that had to wait for buffers.",
					    .series = { { "buffer_waits", NULL } } };
static const struct metric hung = { "hung", "gauge", "1 while its backend leaves an I/O unanswered.",
				    .series = { { "hung", NULL } } };
static const struct metric io_queues = { "io_queues", "gauge", "Connected I/O queues.",
					 .series = { { "io_queues", NULL } } };

static const struct metric reactor_metrics[] = {
	{ "time_seconds_total", "counter", "Time spent working, polling while idle, and sleeping.",
	  .series = { { "busy_ns", "state=\"busy\"" },
		      { "spinning_ns", "state=\"spinning\"" },
		      { "sleeping_ns", "state=\"sleeping\"" } },
	  .is_time = true },
	{ "sleeps_total", "counter", "Times that it went to sleep.", .series = { { "sleeps", NULL } } },
	{ "buffer_used_bytes", "gauge", "Pool buffers that commands hold.",
	  .series = { { "buffer_bytes_in_use", NULL } } },
};

static void print_escaped(FILE *stream, const char *text)
{
	for (; text && *text; text++) {
		if (*text == '"' || *text == '\\' || *text == '\n')
			fputc('\\', stream);
		fputc(*text == '\n' ? 'n' : *text, stream);
	}
}

void prometheus_begin(FILE *stream, const char *name, const char *type, const char *help)
{
	fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void prometheus_sample(FILE *stream, const char *name, double value, ...)
{
	char separator = '{';
	va_list labels;

	fputs(name, stream);
	va_start(labels, value);
	for (const char *label; (label = va_arg(labels, const char *)); separator = ',') {
		fprintf(stream, "%c%s=\"", separator, label);
		print_escaped(stream, va_arg(labels, const char *));
		fputc('"', stream);
	}
	va_end(labels);
	fprintf(stream, "%s %.17g\n", separator == ',' ? "}" : "", value);
}

static void print_label_value(FILE *stream, const json_t *value)
{
	if (json_is_integer(value))
		fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
	print_escaped(stream, json_string_value(value));
}

/* Prints all of a sample but its value. */
static void print_name(FILE *stream, const struct family *family, const char *name, const json_t *entry,
		       const char *label)
{
	fprintf(stream, "heddle_%s_%s{", family->name, name);
	for (size_t i = 0; family->labels[i]; i++) {
		fprintf(stream, "%s%s=\"", i ? "," : "", family->labels[i]);
		print_label_value(stream, json_object_get(entry, family->labels[i]));
		fputc('"', stream);
	}
	fprintf(stream, "%s%s} ", label ? "," : "", label ? label : "");
}

static void print_value(FILE *stream, uint64_t value, bool is_time)
{
	if (is_time)
		fprintf(stream, "%" PRIu64 ".%09" PRIu64 "\n", value / SECOND, value % SECOND);
	else
		fprintf(stream, "%" PRIu64 "\n", value);
}

static void print_heading(FILE *stream, const struct family *family, const char *name, const char *type,
			  const char *help)
{
	fprintf(stream, "# HELP heddle_%s_%s %s\n# TYPE heddle_%s_%s %s\n", family->name, name, help,
		family->name, name, type);
}

static void print_metric(FILE *stream, const json_t *report, const struct family *family,
			 const struct metric *metric)
{
	json_t *entry;
	size_t i;

	print_heading(stream, family, metric->name, metric->type, metric->help);
	json_array_foreach(json_object_get(report, family->array), i, entry) {
		for (const struct series *series = metric->series; series->member; series++) {
			const json_t *value = json_object_get(entry, series->member);

			print_name(stream, family, metric->name, entry, series->label);
			print_value(stream, json_is_true(value) ? 1 : (uint64_t)json_integer_value(value),
				    metric->is_time);
		}
	}
}

static void print_histogram(FILE *stream, const struct family *family, const json_t *entry)
{
	char label[64];

	for (int bits = FIRST_LIMIT_BITS; bits <= LAST_LIMIT_BITS; bits += LIMIT_STEP_BITS) {
		uint64_t limit = UINT64_C(1) << bits;

		snprintf(label, sizeof(label), "le=\"%" PRIu64 ".%09" PRIu64 "\"", limit / SECOND,
			 limit % SECOND);
		print_name(stream, family, "latency_seconds_bucket", entry, label);
		print_value(stream, latency_count_up_to(entry, limit), false);
	}
	print_name(stream, family, "latency_seconds_bucket", entry, "le=\"+Inf\"");
	print_value(stream, latency_count_up_to(entry, UINT64_MAX), false);
	print_name(stream, family, "latency_seconds_sum", entry, NULL);
	print_value(stream, (uint64_t)param_number(entry, "latency_total_ns", 0), true);
	print_name(stream, family, "latency_seconds_count", entry, NULL);
	print_value(stream, latency_count_up_to(entry, UINT64_MAX), false);
}

static void print_family(FILE *stream, const json_t *report, const struct family *family)
{
	json_t *entry;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(io_metrics); i++)
		print_metric(stream, report, family, &io_metrics[i]);
	if (family->has_buffers)
		print_metric(stream, report, family, &buffer_waits);
	print_heading(stream, family, "latency_seconds", "histogram", "The latency of successful commands.");
	json_array_foreach(json_object_get(report, family->array), i, entry)
		print_histogram(stream, family, entry);
}

void prometheus_print(FILE *stream, const json_t *report)
{
	print_family(stream, report, &reactors);
	print_metric(stream, report, &reactors, &io_queues);
	for (size_t i = 0; i < ARRAY_SIZE(reactor_metrics); i++)
		print_metric(stream, report, &reactors, &reactor_metrics[i]);
	print_family(stream, report, &hosts);
	print_metric(stream, report, &hosts, &io_queues);
	print_family(stream, report, &namespaces);
	print_family(stream, report, &bdevs);
	print_metric(stream, report, &bdevs, &hung);
}
