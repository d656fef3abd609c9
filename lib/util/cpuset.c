/* Sets of cores as users write them. */
#include "util/cpuset.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int parse_mask(cpu_set_t *set, const char *text)
{
	const char *digits = strncasecmp(text, "0x", 2) == 0 ? text + 2 : text;
	size_t length = strlen(digits);

	for (size_t i = 0; i < length; i++) {
		const char digit[] = { digits[length - 1 - i], '\0' };

		if (!isxdigit((unsigned char)digit[0]))
			return -EINVAL;
		for (size_t core = 4 * i, bits = strtoul(digit, NULL, 16); bits; core++, bits >>= 1) {
			if (core >= CPU_SETSIZE)
				return -ERANGE;
			if (bits & 1)
				CPU_SET(core, set);
		}
	}
	return 0;
}

static bool parse_core(const char **text, unsigned long *core)
{
	char *end;

	*text += strspn(*text, " ");
	if (!isdigit((unsigned char)**text))
		return false;
	*core = strtoul(*text, &end, 10);
	*text = end + strspn(end, " ");
	return true;
}

static bool skip(const char **text, char character)
{
	if (**text != character)
		return false;
	++*text;
	return true;
}

static int parse_list(cpu_set_t *set, const char *text)
{
	bool bracketed = skip(&text, '[');

	do {
		unsigned long first;

		if (!parse_core(&text, &first))
			return -EINVAL;

		unsigned long last = first;

		if (skip(&text, '-') && (!parse_core(&text, &last) || last < first))
			return -EINVAL;
		if (last >= CPU_SETSIZE)
			return -ERANGE;
		for (unsigned long core = first; core <= last; core++)
			CPU_SET(core, set);
	} while (skip(&text, ','));
	return strcmp(text, bracketed ? "]" : "") == 0 ? 0 : -EINVAL;
}

int cpuset_parse(cpu_set_t *set, const char *text, struct error *error)
{
	CPU_ZERO(set);

	int result = strpbrk(text, "[,-") ? parse_list(set, text) : parse_mask(set, text);

	if (result == -ERANGE)
		return error_set(error, -EINVAL, "'%s' names a core above %d", text, CPU_SETSIZE - 1);
	if (result < 0)
		return error_set(error, -EINVAL,
				 "'%s' is neither a mask such as 0x3 nor a list such as [0,2,4-7]", text);
	if (CPU_COUNT(set) == 0)
		return error_set(error, -EINVAL, "'%s' names no core; core 0 is 0x1 or [0]", text);
	return 0;
}

void cpuset_format(const cpu_set_t *set, char *text, size_t size)
{
	size_t used = 0;

	text[0] = '\0';
	for (int core = 0; core < CPU_SETSIZE && used < size; core++) {
		int first = core;

		if (!CPU_ISSET(core, set))
			continue;
		while (core + 1 < CPU_SETSIZE && CPU_ISSET(core + 1, set))
			core++;
		used += (size_t)snprintf(text + used, size - used, used ? ",%d" : "%d", first);
		if (core > first && used < size)
			used += (size_t)snprintf(text + used, size - used, "-%d", core);
	}
}

int cpuset_check_usable(const cpu_set_t *set, struct error *error)
{
	cpu_set_t saved;
	cpu_set_t usable;
	char list[256];

	/* Isolated cores are usable, though not inherited. So ask for all, and see what is left. */
	memset(&usable, 0xff, sizeof(usable));
	if (sched_getaffinity(0, sizeof(saved), &saved) < 0 ||
	    sched_setaffinity(0, sizeof(usable), &usable) < 0)
		return error_set_errno(error, -errno, "cannot find out which cores are usable");
	sched_getaffinity(0, sizeof(usable), &usable);
	sched_setaffinity(0, sizeof(saved), &saved);

	for (int core = 0; core < CPU_SETSIZE; core++) {
		if (!CPU_ISSET(core, set) || CPU_ISSET(core, &usable))
			continue;
		cpuset_format(&usable, list, sizeof(list));
		return error_set(error, -EINVAL, "core %d is not available; this process may use [%s]", core,
				 list);
	}
	return 0;
}
