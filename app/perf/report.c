/* Prints the results. Scripts cut up SPDK's table by column, so its layout is kept exactly. */
#include "report.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "util/clock.h"

#define CORE_SUFFIX_WIDTH 13 /* " from core NN" */

static const double percentiles[] = { 1,  10,	25,   50,    75,     90,      95,      98,
				      99, 99.5, 99.9, 99.99, 99.999, 99.9999, 99.99999 };

struct figures {
	double iops;
	double mib_per_second;
	double average;
	double min;
	double max;
};

static double microseconds(uint64_t nanoseconds)
{
	return (double)nanoseconds / MICROSECOND;
}

static struct figures figures_of(const struct load *load, const struct results *results)
{
	if (!results->ios || !load->elapsed)
		return (struct figures){ 0 };

	double iops = (double)results->ios * SECOND / (double)load->elapsed;

	return (struct figures){ iops, iops * (double)load->options->io_size / MIB,
				 microseconds(results->latency_sum) / (double)results->ios,
				 microseconds(results->latency_min), microseconds(results->latency_max) };
}

/* A bucket's end may lie above every value in it. */
static double percentile_of(const struct results *results, double percent)
{
	uint64_t value = histogram_percentile(&results->histogram, percent);

	return microseconds(MIN(value, results->latency_max));
}

/* A job that stands for all of them, with only the members that hold results. */
static void add_up(const struct load *load, struct job *total)
{
	*total = (struct job){ .results.latency_min = UINT64_MAX };
	for (const struct job *job = load->jobs; job < load->jobs + load->job_count; job++) {
		total->io_errors += job->io_errors;
		total->verified_bytes += job->verified_bytes;
		total->results.ios += job->results.ios;
		total->results.latency_sum += job->results.latency_sum;
		total->results.latency_min = MIN(total->results.latency_min, job->results.latency_min);
		total->results.latency_max = MAX(total->results.latency_max, job->results.latency_max);
		histogram_merge(&total->results.histogram, &job->results.histogram);
	}
}

static void print_rule(int width)
{
	while (width--)
		putchar('=');
	putchar('\n');
}

static void print_figures(const struct load *load, const struct results *results)
{
	struct figures figures = figures_of(load, results);

	printf(": %10.2f %10.2f %10.2f %10.2f %10.2f\n", figures.iops, figures.mib_per_second,
	       figures.average, figures.min, figures.max);
}

static void print_percentiles(const struct job *job)
{
	printf("Summary latency data for %-43s from core %d:\n", job->disk->name, job->core);
	print_rule(81);
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		printf("%9.5f%% : %9.3fus\n", percentiles[i], percentile_of(&job->results, percentiles[i]));
	putchar('\n');
}

static void print_histogram(const struct job *job)
{
	uint64_t so_far = 0;

	printf("Latency histogram for %-43s from core %d:\n", job->disk->name, job->core);
	print_rule(78);
	puts("       Range in us     Cumulative    IO count");
	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++) {
		uint64_t count = job->results.histogram.buckets[i];

		so_far += count;
		if (count)
			printf("%9.3f - %9.3f: %9.4f%%  (%9" PRIu64 ")\n",
			       microseconds(i ? histogram_bucket_end(i - 1) : 0),
			       microseconds(histogram_bucket_end(i)),
			       100.0 * (double)so_far / (double)job->results.ios, count);
	}
	putchar('\n');
}

static void print_counters(const struct job *job)
{
	const struct heddle_queue_counters *counters = &job->counters;

	printf("%s from core %d: %" PRIu64 " I/Os, %" PRIu64 " commands, %" PRIu64 " retries, %" PRIu64
	       " bounces, %" PRIu64 " posts",
	       job->disk->name, job->core, counters->ios, counters->commands, counters->retries,
	       counters->bounces, counters->posts);
	if (counters->zerocopy_posts)
		printf(", %" PRIu64 " of them with zero-copy", counters->zerocopy_posts);
	putchar('\n');
}

static void print_each(const struct load *load, void (*print)(const struct job *job))
{
	for (size_t i = 0; i < load->job_count; i++)
		print(&load->jobs[i]);
}

void report_table(const struct load *load)
{
	const struct options *options = load->options;
	struct job total;
	int width = 0;

	add_up(load, &total);
	for (size_t i = 0; i < load->job_count; i++)
		width = MAX(width, (int)strlen(load->jobs[i].disk->name));
	print_rule(56);
	printf("%*s\n", width + 60, "Latency(us)");
	printf("%-*s: %10s %10s %10s %10s %10s\n", width + CORE_SUFFIX_WIDTH, "Device Information", "IOPS",
	       "MiB/s", "Average", "min", "max");
	for (const struct job *job = load->jobs; job < load->jobs + load->job_count; job++) {
		printf("%-*s from core %2d", width, job->disk->name, job->core);
		print_figures(load, &job->results);
	}
	print_rule(56);
	printf("%-*s", width + CORE_SUFFIX_WIDTH, "Total");
	print_figures(load, &total.results);
	putchar('\n');
	if (options->latency_detail >= 1)
		print_each(load, print_percentiles);
	if (options->latency_detail >= 2)
		print_each(load, print_histogram);
	if (options->transport_stats)
		print_each(load, print_counters);
	if (options->verify)
		printf("Verified %.2f MiB.\n", (double)total.verified_bytes / MIB);
}

/* Like jansson's own functions, these return NULL when memory runs out, and pass a NULL on. */
static json_t *with(json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new(object, key, value) == 0)
		return object;
	json_decref(object);
	return NULL;
}

static json_t *percentiles_json(const struct results *results)
{
	json_t *object = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++) {
		char key[16];

		snprintf(key, sizeof(key), "%.7g", percentiles[i]);
		object = with(object, key, json_real(percentile_of(results, percentiles[i])));
	}
	return object;
}

static json_t *with_results(json_t *object, const struct load *load, const struct job *job)
{
	struct figures figures = figures_of(load, &job->results);
	json_t *latency =
		json_pack("{sf sf sf}", "average", figures.average, "min", figures.min, "max", figures.max);

	if (load->options->latency_detail)
		latency = with(latency, "percentiles", percentiles_json(&job->results));
	object = with(object, "ios", json_integer((json_int_t)job->results.ios));
	object = with(object, "io_errors", json_integer((json_int_t)job->io_errors));
	object = with(object, "iops", json_real(figures.iops));
	object = with(object, "mib_per_second", json_real(figures.mib_per_second));
	return with(object, "latency_us", latency);
}

static json_t *job_json(const struct load *load, const struct job *job)
{
	const struct heddle_queue_counters *counters = &job->counters;
	json_t *object = json_pack("{ss si}", "name", job->disk->name, "core", job->core);

	object = with_results(object, load, job);
	if (!load->options->transport_stats)
		return object;
	return with(object, "transport",
		    json_pack("{sI sI sI sI sI sI}", "ios", (json_int_t)counters->ios, "commands",
			      (json_int_t)counters->commands, "retries", (json_int_t)counters->retries,
			      "bounces", (json_int_t)counters->bounces, "posts", (json_int_t)counters->posts,
			      "zerocopy_posts", (json_int_t)counters->zerocopy_posts));
}

static json_t *load_json(const struct load *load)
{
	json_t *object = json_pack("{sf}", "seconds", (double)load->elapsed / SECOND);
	json_t *jobs = json_array();
	struct job total;

	add_up(load, &total);
	for (size_t i = 0; jobs && i < load->job_count; i++) {
		if (json_array_append_new(jobs, job_json(load, &load->jobs[i]))) {
			json_decref(jobs);
			jobs = NULL;
		}
	}
	object = with(object, "total", with_results(json_object(), load, &total));
	object = with(object, "jobs", jobs);
	if (load->options->verify)
		object = with(object, "verified_bytes", json_integer((json_int_t)total.verified_bytes));
	return object;
}

int report_json(const struct load *load, const char *failure)
{
	json_t *object = load->started ? load_json(load) : json_object();

	if (failure)
		object = with(object, "error", json_string(failure));
	if (!object)
		return -ENOMEM;
	json_dumpf(object, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(10));
	putchar('\n');
	json_decref(object);
	return 0;
}
