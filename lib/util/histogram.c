/* Reading of log-linear histograms. */
#include "util/histogram.h"

uint64_t histogram_bucket_end(unsigned int bucket)
{
	return log_linear_bucket_end(bucket, HISTOGRAM_STEP_BITS);
}

static uint64_t histogram_count(const struct histogram *histogram)
{
	uint64_t count = 0;

	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++)
		count += histogram->buckets[i];
	return count;
}

void histogram_merge(struct histogram *total, const struct histogram *part)
{
	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++)
		total->buckets[i] += part->buckets[i];
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
	double wanted = (double)histogram_count(histogram) * percent / 100;
	uint64_t seen = 0;

	for (unsigned int i = 0; i < HISTOGRAM_BUCKETS; i++) {
		seen += histogram->buckets[i];
		if (seen > 0 && (double)seen >= wanted)
			return histogram_bucket_end(i);
	}
	return 0;
}
