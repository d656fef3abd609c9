/* Words are unquoted in place. Nothing is expanded. */
#include "script.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "schema/words.h"

/* LF, CRLF and a CR alone each end a line. */
static size_t line_end_length(const char *text)
{
	return text[0] == '\r' ? 1 + (text[1] == '\n') : text[0] == '\n';
}

static bool skip_continuation(struct script *script)
{
	size_t length = script->next[0] == '\\' ? line_end_length(script->next + 1) : 0;

	if (length) {
		script->next += 1 + length;
		script->next_line++;
	}
	return length;
}

/* Sets *end to where the word's terminator belongs, which may be where script->next is. */
static int read_word(struct script *script, char **end, struct error *error)
{
	char quote = '\0';

	for (*end = script->next; *script->next && !strchr(quote ? "\r\n" : " \t\r\n", *script->next);) {
		if (quote != '\'' && skip_continuation(script))
			continue;

		char letter = *script->next++;

		if (letter == quote)
			quote = '\0';
		else if (!quote && (letter == '"' || letter == '\''))
			quote = letter;
		else if (letter == '\\' && *script->next &&
			 (!quote || (quote == '"' && strchr("\"\\", *script->next))))
			*(*end)++ = *script->next++;
		else
			*(*end)++ = letter;
	}
	return quote ? error_set(error, -EINVAL, "a quote, %c, is not closed", quote) : 0;
}

/* Moves to the next word. Returns false at the end of the line, which it moves past. */
static bool find_word(struct script *script)
{
	do
		script->next += strspn(script->next, " \t");
	while (skip_continuation(script));
	if (*script->next == '#')
		script->next += strcspn(script->next, "\r\n");

	size_t length = line_end_length(script->next);

	script->next += length;
	script->next_line += length > 0;
	return length == 0 && *script->next;
}

int script_next(struct script *script, char *words[SCRIPT_MAX_WORDS], struct error *error)
{
	int count = 0;

	while (*script->next && !find_word(script))
		continue;
	script->line = script->next_line;
	for (bool has_word = *script->next; has_word; count++) {
		char *end;

		if (count == SCRIPT_MAX_WORDS - 1)
			return error_set(error, -E2BIG, "a command may have at most %d words", count);
		words[count] = script->next;
		if (read_word(script, &end, error) < 0) {
			script->line = script->next_line;
			return error->code;
		}
		has_word = find_word(script);
		*end = '\0';
	}
	words[count] = NULL;
	return count;
}

int script_skip_client(char *const *words, const char *socket, struct error *error)
{
	int count = words[1] && strcmp(words[0], "sudo") == 0;

	if (!words[count + 1] ||
	    words_find("rpc.py spdk-rpc heddlectl $rpc $rpc_py", basename(words[count])) < 0)
		return 0;
	count++;
	if (strcmp(words[count], "-s") != 0 || !words[count + 1] || !words[count + 2])
		return count;
	if (socket && strcmp(socket, words[count + 1]) == 0)
		return count + 2;
	return error_set(error, -EINVAL, "it is for the socket %s; give heddlectl the same -s",
			 words[count + 1]);
}
