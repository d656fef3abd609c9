/* Word lists and suggestions. */
#include "schema/words.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/macros.h"

bool words_next(const char **list, char word[WORD_SIZE])
{
	const char *start = *list ? *list + strspn(*list, " ") : "";
	size_t length = strcspn(start, " ");

	snprintf(word, WORD_SIZE, "%.*s", (int)length, start);
	*list = start + length;
	return length > 0;
}

int words_find(const char *list, const char *word)
{
	char candidate[WORD_SIZE];

	for (int position = 0; words_next(&list, candidate); position++) {
		if (strcasecmp(candidate, word) == 0)
			return position;
	}
	return -1;
}

const char *words_at(const char *list, int position, char word[WORD_SIZE])
{
	while (words_next(&list, word) && position > 0)
		position--;
	return word;
}

static int fold(char letter)
{
	return letter == '-' ? '_' : tolower((unsigned char)letter);
}

/* Levenshtein's distance, one row at a time. `b` is shorter than WORD_SIZE. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t length = strlen(b);
	size_t row[WORD_SIZE];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced = diagonal + (fold(*a) != fold(b[j - 1]));

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
	size_t length = strnlen(suggestion->typed, WORD_SIZE);

	if (length == WORD_SIZE)
		return;

	size_t distance = edit_distance(candidate, suggestion->typed);

	if (distance <= 1 + length / 4 && (!suggestion->best || distance < suggestion->distance)) {
		suggestion->best = candidate;
		suggestion->distance = distance;
	}
}

size_t words_bom_length(const char *text, size_t length)
{
	return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}
