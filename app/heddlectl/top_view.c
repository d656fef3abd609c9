/* The tables of `top`. */
#include "top_view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "in_flight.h"
#include "schema/latency.h"
#include "schema/schema.h"
#include "util/clock.h"

#define CELL_SIZE 16
#define FIGURES_WIDTH 46
#define STUCK_SECONDS 1

enum {
	STUCK, /* Shown only if it has rows, which are those of namespaces and hosts. */
	REACTORS,
	HOSTS,
	NAMESPACES,
	QUEUES,
	SECTIONS
};

struct row {
	char name[TOP_MAX_WIDTH];
	size_t kept; /* So much of the name's start stays when it is shortened. */
	size_t order;
	double iops;
	double bytes;
	double errors;
	double waits;
	struct in_flight in_flight;
	double p99; /* In microseconds; 0 without I/O. */
};

struct section {
	const char *array;
	const char *heading;
	const char *keys[4];
	void (*name)(struct row *row, const json_t *before, const json_t *after);
};

struct screen {
	int width;
	int next_line;
	int height;
	void (*line)(int number, const char *text, bool is_heading);
};

/* A counter that has gone back belongs to something new under an old name. */
static double growth(const json_t *before, const json_t *after, const char *name)
{
	int64_t earlier = param_number(before, name, 0);
	int64_t later = param_number(after, name, 0);

	return (double)(later >= earlier ? later - earlier : later);
}

static const char *text_of(const json_t *entry, const char *name)
{
	return param_string(entry, name) ? param_string(entry, name) : "";
}

static void name_reactor(struct row *row, const json_t *before, const json_t *after)
{
	double busy = growth(before, after, "busy_ns");
	double spinning = growth(before, after, "spinning_ns");
	double sleeping = growth(before, after, "sleeping_ns");
	double percent = MAX(busy + spinning + sleeping, 1) / 100;

	snprintf(row->name, sizeof(row->name), "%-7d %4.0f%% %4.0f%% %4.0f%% %6d",
		 (int)param_number(after, "core", 0), busy / percent, spinning / percent, sleeping / percent,
		 (int)param_number(after, "io_queues", 0));
	row->kept = sizeof(row->name);
}

static void name_host(struct row *row, const json_t *before, const json_t *after)
{
	snprintf(row->name, sizeof(row->name), "%s", text_of(after, "hostnqn"));
}

static void name_namespace(struct row *row, const json_t *before, const json_t *after)
{
	snprintf(row->name, sizeof(row->name), "%s/%d %s", text_of(after, "subnqn"),
		 (int)param_number(after, "nsid", 0), text_of(after, "bdev"));
}

static void name_queue(struct row *row, const json_t *before, const json_t *after)
{
	char queue[2 * CELL_SIZE];

	snprintf(queue, sizeof(queue), "%d.%d", (int)param_number(after, "cntlid", 0),
		 (int)param_number(after, "qid", 0));
	row->kept =
		(size_t)snprintf(row->name, sizeof(row->name), "%-7s %4d %5d ", queue,
				 (int)param_number(after, "core", 0), (int)param_number(after, "moves", 0));
	snprintf(row->name + row->kept, sizeof(row->name) - row->kept, "%s %s", text_of(after, "subnqn"),
		 text_of(json_object_get(after, "peer_address"), "traddr"));
}

static const struct section sections[SECTIONS] = {
	[STUCK] = { .heading = "STUCK" },
	[REACTORS] = { "reactors", "CORE     BUSY  SPIN SLEEP QUEUES", { "core" }, name_reactor },
	[HOSTS] = { "hosts", "HOST", { "hostnqn" }, name_host },
	[NAMESPACES] = { "namespaces", "NAMESPACE", { "subnqn", "nsid" }, name_namespace },
	[QUEUES] = { "connections",
		     "QUEUE   CORE MOVES SUBSYSTEM, PEER",
		     { "subnqn", "cntlid", "qid" },
		     name_queue },
};

/* The reports list things in one order, so the search mostly ends where it starts. */
static const json_t *find_earlier(const struct section *section, const json_t *earlier, const json_t *entry,
				  size_t *start)
{
	for (size_t step = 0; step < json_array_size(earlier); step++) {
		size_t index = (*start + step) % json_array_size(earlier);
		const json_t *candidate = json_array_get(earlier, index);
		const char *const *key = section->keys;

		while (*key && json_equal(json_object_get(candidate, *key), json_object_get(entry, *key)))
			key++;
		if (!*key) {
			*start = index + 1;
			return candidate;
		}
	}
	return NULL;
}

static double count_between(const json_t *before, const json_t *after, uint64_t limit)
{
	return (double)latency_count_up_to(after, limit) - (double)latency_count_up_to(before, limit);
}

static double find_p99(const json_t *before, const json_t *after)
{
	double all = count_between(before, after, UINT64_MAX);
	json_t *bucket;
	size_t i;

	json_array_foreach(json_object_get(after, "latency_histogram"), i, bucket) {
		uint64_t limit = (uint64_t)json_integer_value(json_array_get(bucket, 0));

		if (all > 0 && count_between(before, after, limit) >= 0.99 * all)
			return (double)limit / MICROSECOND;
	}
	return 0;
}

static void fill_row(struct row *row, const json_t *before, const json_t *after, double seconds)
{
	row->iops = (growth(before, after, "reads") + growth(before, after, "writes") +
		     growth(before, after, "others")) /
		    seconds;
	row->bytes = (growth(before, after, "bytes_read") + growth(before, after, "bytes_written")) / seconds;
	row->errors = growth(before, after, "errors") / seconds;
	row->waits = growth(before, after, "buffer_waits") / seconds;
	row->p99 = find_p99(before, after);
	row->in_flight = in_flight_read(after);
}

static int compare_rows(const void *first, const void *second)
{
	const struct row *a = first;
	const struct row *b = second;

	return a->iops != b->iops ? (a->iops < b->iops ? 1 : -1) : (a->order > b->order ? 1 : -1);
}

static void put(struct screen *screen, char *text, bool is_heading)
{
	if (screen->height && screen->next_line >= screen->height)
		return;
	/* Hosts choose their own names, and only ASCII is sure to be harmless and one cell wide. */
	for (char *character = text; *character; character++) {
		if (*character < ' ' || *character > '~')
			*character = '?';
	}
	if (screen->width && strlen(text) > (size_t)screen->width)
		text[screen->width] = '\0';
	screen->line(screen->next_line++, text, is_heading);
}

/* At most six characters. */
static const char *brief(char text[CELL_SIZE], double value)
{
	if (value >= 1e7)
		snprintf(text, CELL_SIZE, "%.*fM", value < 1e9, value / 1e6);
	else if (value >= 1e5)
		snprintf(text, CELL_SIZE, "%.0fk", value / 1e3);
	else
		snprintf(text, CELL_SIZE, "%.*f", value > 0 && value < 100, value);
	return text;
}

/* NQNs differ at their ends, so it is the start that goes. */
static void shorten(struct row *row, size_t width)
{
	size_t length = strlen(row->name);

	if (length <= width)
		return;
	if (row->kept + 1 < width) {
		row->name[row->kept] = '~';
		memmove(row->name + row->kept + 1, row->name + length - (width - row->kept - 1),
			width - row->kept - 1);
	}
	row->name[width] = '\0';
}

#define FIGURES "%-*.*s %6s %7s %7s %7s %6s %7s"
#define STUCK_FIGURES "%-*.*s %6s %9s  %s"

static void put_row(struct screen *screen, const struct section *section, struct row *row, int name_width)
{
	char text[2 * TOP_MAX_WIDTH];
	char cells[6][CELL_SIZE];

	shorten(row, (size_t)name_width);
	snprintf(cells[5], CELL_SIZE, "%d", (int)row->in_flight.commands);
	if (section == &sections[STUCK])
		snprintf(text, sizeof(text), STUCK_FIGURES, name_width, name_width, row->name, cells[5],
			 brief(cells[0], row->in_flight.oldest), row->in_flight.reason);
	else
		snprintf(text, sizeof(text), FIGURES, name_width, name_width, row->name, cells[5],
			 brief(cells[0], row->iops), brief(cells[1], row->bytes / MIB),
			 row->p99 > 0 ? brief(cells[2], row->p99) : "-", brief(cells[3], row->errors),
			 brief(cells[4], row->waits));
	put(screen, text, false);
}

static void put_section(struct screen *screen, const struct section *section, struct row *rows, size_t count,
			size_t shown, int name_width)
{
	char text[2 * TOP_MAX_WIDTH];

	if (section == &sections[STUCK])
		snprintf(text, sizeof(text), STUCK_FIGURES, name_width, name_width, section->heading, "DEPTH",
			 "OLDEST s", "WAITS FOR");
	else
		snprintf(text, sizeof(text), FIGURES, name_width, name_width, section->heading, "DEPTH",
			 "IOPS", "MiB/s", "P99 us", "ERR/s", "WAIT/s");
	put(screen, text, true);

	bool tells_of_more = shown < count && shown > 1;

	shown -= tells_of_more;
	for (size_t i = 0; i < shown; i++)
		put_row(screen, section, &rows[i], name_width);
	if (tells_of_more) {
		snprintf(text, sizeof(text), "and %zu more", count - shown);
		put(screen, text, false);
	}
}

static struct row *make_rows(const struct section *section, const json_t *before, const json_t *after,
			     size_t *count)
{
	const json_t *entries = json_object_get(after, section->array);
	struct row *rows = calloc(json_array_size(entries) + 1, sizeof(*rows));
	double seconds = MAX(growth(before, after, "time_ns"), 1) / SECOND;
	size_t start = 0;

	*count = 0;
	for (size_t i = 0; rows && i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const json_t *earlier =
			find_earlier(section, json_object_get(before, section->array), entry, &start);
		struct row *row = &rows[*count];

		*row = (struct row){ .order = i };
		section->name(row, earlier, entry);
		fill_row(row, earlier, entry, seconds);
		/* A host that has left is shown only while it still has something to show. */
		*count += section != &sections[HOSTS] || row->iops > 0 ||
			  param_number(entry, "io_queues", 0) > 0;
	}
	if (rows && section != &sections[REACTORS])
		qsort(rows, *count, sizeof(*rows), compare_rows);
	return rows;
}

static struct row *pick_stuck(struct row *const rows[SECTIONS], size_t counts[SECTIONS])
{
	struct row *stuck = calloc(counts[NAMESPACES] + counts[HOSTS] + 1, sizeof(*stuck));

	counts[STUCK] = 0;
	for (int i = NAMESPACES; stuck && i >= HOSTS; i--) {
		for (size_t row = 0; row < counts[i]; row++) {
			if (rows[i][row].in_flight.oldest >= STUCK_SECONDS)
				stuck[counts[STUCK]++] = rows[i][row];
		}
	}
	return stuck;
}

/* Deals the lines out one by one, so that what a short table leaves goes to the others. */
static void share_lines(const size_t counts[SECTIONS], int height, size_t shown[SECTIONS])
{
	int left = height ? height - SECTIONS + (counts[STUCK] == 0) : INT32_MAX;

	for (bool has_grown = true; has_grown;) {
		has_grown = false;
		for (int i = 0; i < SECTIONS && left > 0; i++) {
			if (shown[i] < counts[i]) {
				shown[i]++;
				left--;
				has_grown = true;
			}
		}
	}
}

void top_view_draw(const json_t *before, const json_t *after, int width, int height,
		   void (*line)(int number, const char *text, bool is_heading))
{
	struct screen screen = { .width = MIN(width, TOP_MAX_WIDTH), .height = height, .line = line };
	struct row *rows[SECTIONS];
	size_t counts[SECTIONS];
	size_t shown[SECTIONS] = { 0 };
	size_t longest = strlen(sections[REACTORS].heading);

	for (int i = REACTORS; i < SECTIONS; i++) {
		rows[i] = make_rows(&sections[i], before, after, &counts[i]);
		for (size_t row = 0; row < counts[i]; row++)
			longest = MAX(longest, strlen(rows[i][row].name));
	}
	rows[STUCK] = pick_stuck(rows, counts);

	int name_width = width ? MAX(screen.width - FIGURES_WIDTH, CELL_SIZE) : (int)longest;

	share_lines(counts, height, shown);
	for (int i = 0; i < SECTIONS; i++) {
		if (i != STUCK || counts[i] > 0)
			put_section(&screen, &sections[i], rows[i], counts[i], shown[i], name_width);
		free(rows[i]);
	}
}
