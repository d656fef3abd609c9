/* top: the target's reactors, hosts, namespaces and queues, live on a terminal or once for a script. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <curses.h>

#include "command.h"
#include "top_view.h"
#include "util/clock.h"

#define FIRST_INTERVAL (200 * MILLISECOND) /* So that the screen is not empty for long. */

struct samples {
	json_t *before;
	json_t *after;
};

static int take_sample(struct client *client, struct samples *samples, struct error *error)
{
	json_t *report = client_query(client, "heddle_get_counters", json_object(), error);

	if (!report)
		return error->code;
	json_decref(samples->before);
	samples->before = samples->after;
	samples->after = report;
	return 0;
}

static void print_line(int number, const char *text, bool is_heading)
{
	printf("%s%s\n", is_heading && number > 0 ? "\n" : "", text);
}

static int show_once(struct client *client, struct samples *samples, uint64_t interval, struct error *error)
{
	nanosleep(&(struct timespec){ (time_t)(interval / SECOND), (long)(interval % SECOND) }, NULL);
	if (take_sample(client, samples, error) < 0)
		return error->code;
	top_view_draw(samples->before, samples->after, 0, 0, print_line);
	return 0;
}

static void draw_line(int number, const char *text, bool is_heading)
{
	attrset(is_heading ? A_REVERSE : A_NORMAL);
	mvaddstr(number + 1, 0, text);
}

static void draw(const struct samples *samples, uint64_t interval)
{
	char title[80];

	erase();
	attrset(A_BOLD);
	snprintf(title, sizeof(title), "Heddle: rates over %.3g s. q quits.", (double)interval / SECOND);
	mvaddnstr(0, 0, title, COLS);
	if (samples->before && LINES > 1)
		top_view_draw(samples->before, samples->after, COLS, LINES - 1, draw_line);
	refresh();
}

static int run_screen(struct client *client, struct samples *samples, uint64_t interval, struct error *error)
{
	uint64_t due = clock_now() + MIN(interval, FIRST_INTERVAL);

	/* A change of the terminal's size comes as a key too, and is drawn at once. */
	for (int key = 0; key != 'q' && key != 'Q';) {
		uint64_t now = clock_now();

		if (now >= due) {
			if (take_sample(client, samples, error) < 0)
				return error->code;
			due = now + interval;
		}
		draw(samples, interval);
		timeout((int)DIV_ROUND_UP(due - now, MILLISECOND));
		key = getch();
		if (key == ERR && !isatty(STDIN_FILENO))
			break;
	}
	return 0;
}

static int show_live(struct client *client, struct samples *samples, uint64_t interval, struct error *error)
{
	/* With these, which readline exports, ncurses would never ask the terminal for its size. */
	unsetenv("LINES");
	unsetenv("COLUMNS");

	SCREEN *screen = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? newterm(NULL, stdout, stdin) : NULL;

	if (!screen)
		return error_set(error, -ENOTTY,
				 "this needs a terminal of a known type (TERM); for text, add --once");
	cbreak();
	noecho();
	curs_set(0);

	int result = run_screen(client, samples, interval, error);

	endwin();
	delscreen(screen);
	return result;
}

static int top(struct client *client, const json_t *params, struct error *error)
{
	int64_t milliseconds = method_number(&command_top.method, params, "interval");
	struct samples samples = { 0 };

	if (milliseconds < 10 || milliseconds > 3600000)
		return error_set(error, -EINVAL, "--interval must be from 10 to 3600000 milliseconds");

	int result = take_sample(client, &samples, error);

	if (result == 0)
		result = (param_boolean(params, "once", false) ? show_once : show_live)(
			client, &samples, (uint64_t)milliseconds * MILLISECOND, error);
	json_decref(samples.before);
	json_decref(samples.after);
	return result;
}

const struct command command_top = {
	{ "top", .help = "Show IOPS, throughput and p99 of reactors, hosts, namespaces and queues, live.",
	  .params =
		  PARAMS(PARAM_BOOLEAN("once", NULL, "Print one interval as text, and end."),
			 PARAM_U32("interval", "-d", "Milliseconds between updates.", DEFAULT_VALUE(1000))) },
	top,
};
