/* Percentiles for each stage of the commands in a trace, and the slowest of those commands. */
#include "trace_summary.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SLOWEST_SHOWN 10

/* A command that the trace has from its first event to its last. */
struct span {
	const struct event *begin;
	double times[TRACE_EVENTS]; /* In each stage. At TRACE_END, in all. */
	unsigned int stages;	    /* A bit for each that it went through. */
};

static bool measure(const struct event *begin, struct span *span)
{
	const struct event *event = begin;

	*span = (struct span){ .begin = begin, .stages = 1U << TRACE_END };
	for (; event->next; event = event->next) {
		span->times[event_kind(event)] += event->next->time - event->time;
		span->stages |= 1U << event_kind(event);
	}
	span->times[TRACE_END] = event->time - begin->time;
	return event_kind(event) == TRACE_END;
}

/* Admin commands are left out: an event request waits for hours, and would hide the rest. */
static bool is_io(const struct event *begin)
{
	return event_group(begin) == TRACE_BDEV || begin->entry.qid != 0;
}

static int compare_in_stage(const void *first, const void *second, void *context)
{
	enum trace_event stage = *(enum trace_event *)context;
	const struct span *a = first;
	const struct span *b = second;

	if ((a->stages ^ b->stages) >> stage & 1)
		return a->stages >> stage & 1 ? -1 : 1;
	return (a->times[stage] < b->times[stage]) - (a->times[stage] > b->times[stage]);
}

/* Leaves the spans sorted by their time in this stage, the longest first. */
static void print_stage(struct span *spans, size_t count, enum trace_event stage, double all_time)
{
	static const size_t per_thousand_above[] = { 500, 100, 10, 1, 0 };
	size_t passed = 0;
	double time = 0;

	qsort_r(spans, count, sizeof(*spans), compare_in_stage, &stage);
	for (; passed < count && (spans[passed].stages >> stage & 1); passed++)
		time += spans[passed].times[stage];
	/* The four stages that every transport has are shown even if no command went through them. */
	if (passed == 0 && (stage == TRACE_HELD || stage == TRACE_CONTROL))
		return;
	printf("%-12s %8zu %6.1f%%", stage == TRACE_END ? "total" : stage_name(stage), passed,
	       all_time > 0 ? 100 * time / all_time : 0);
	for (size_t i = 0; i < ARRAY_SIZE(per_thousand_above); i++)
		printf(" %9.1f", passed ? spans[passed * per_thousand_above[i] / 1000].times[stage] : 0);
	putchar('\n');
}

static void print_slowest(const struct span *spans, size_t count)
{
	char text[COMMAND_TEXT_SIZE];

	printf("\n%12s %4s  %-12s %s\n", "SLOWEST (us)", "CORE", "MOSTLY IN", "COMMAND");
	for (size_t i = 0; i < MIN(count, SLOWEST_SHOWN); i++) {
		const struct span *span = &spans[i];
		enum trace_event longest = TRACE_BEGIN;

		for (enum trace_event stage = TRACE_BEGIN; stage < TRACE_END; stage++)
			longest = span->times[stage] > span->times[longest] ? stage : longest;
		printf("%12.1f %4d  %-12s %s\n", span->times[TRACE_END], span->begin->core,
		       event_is_from_host(span->begin) ? stage_name(longest) : "device",
		       command_describe(span->begin, text));
	}
}

/* Returns whether the trace has any I/O of this group. */
static bool print_group(const struct trace *trace, enum trace_group group, struct span *spans,
			bool after_another)
{
	size_t unfinished = 0;
	size_t count = 0;
	double all_time = 0;

	for (const struct event *event = trace->events; event < trace->events + trace->count; event++) {
		if (event->begin != event || event_group(event) != group || !is_io(event))
			continue;
		if (measure(event, &spans[count]))
			all_time += spans[count++].times[TRACE_END];
		else
			unfinished++;
	}
	if (count + unfinished == 0)
		return false;
	printf("%s%s: %zu commands, and %zu more still under way\n", after_another ? "\n" : "",
	       trace_group_name(group), count, unfinished);
	if (count == 0)
		return true;
	printf("\n%-12s %8s %7s %9s %9s %9s %9s %9s\n", "STAGE (us)", "COMMANDS", "SHARE", "P50", "P90",
	       "P99", "P99.9", "MAX");
	for (enum trace_event stage = event_is_from_host(spans->begin) ? TRACE_BEGIN : TRACE_END;
	     stage <= TRACE_END; stage++)
		print_stage(spans, count, stage, all_time);
	print_slowest(spans, count);
	return true;
}

int trace_print_summary(const struct trace *trace, struct error *error)
{
	static const enum trace_group groups[] = { TRACE_NVMF_TCP, TRACE_NVMF_RDMA, TRACE_BDEV,
						   TRACE_NVME_PCIE };
	struct span *spans = calloc(trace->count / 2 + 1, sizeof(*spans));
	bool has_printed = false;

	if (!spans)
		return error_set_errno(error, -ENOMEM, "cannot sum up the trace");
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
		has_printed |= print_group(trace, groups[i], spans, has_printed);
	if (!has_printed)
		puts("The trace has no I/O.");
	free(spans);
	return 0;
}
