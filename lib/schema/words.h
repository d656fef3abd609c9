/* Lists of words in one string, and finding the word that a user meant. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define WORD_SIZE 64

/* Copies the next of the words that spaces separate, and moves *list past it. *list may be NULL. */
bool words_next(const char **list, char word[WORD_SIZE]);

/* The position of `word` in the list, in any letter case; or -1. */
int words_find(const char *list, const char *word);

/* The word at a position. Returns `word`, which is empty beyond the end. */
const char *words_at(const char *list, int position, char word[WORD_SIZE]);

/* Set `typed` and zero the rest, offer every candidate, then read `best`: NULL if none is close. */
struct suggestion {
	const char *typed;
	const char *best;
	size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);

/* The length of the UTF-8 byte order mark that `text` begins with, or 0. */
size_t words_bom_length(const char *text, size_t length);
