/* Bounded strings, strict numbers, and escaping of text that came from users or peers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HEX_DIGITS "0123456789abcdefABCDEF"

/* Always terminates `target`. Returns false if `source` was cut. */
bool text_copy(char *target, size_t size, const char *source);

/* Adds `more` to the string in `target`, as far as it fits. */
void text_append(char *target, size_t size, const char *more);

/* Fills a fixed-width NVMe ASCII field: padded with spaces, not terminated. */
void text_pad(char *field, size_t width, const char *source);

/* The reverse. `target` holds width + 1 bytes. */
void text_unpad(char *target, const char *field, size_t width);

/* The whole text must be decimal digits, or "0x" and hexadecimal ones, and at most `maximum`. */
bool text_to_number(const char *text, uint64_t maximum, uint64_t *value);

/* Reads exactly `size` bytes from hexadecimal digits, which dashes may separate. */
bool text_to_bytes(const char *text, uint8_t *bytes, size_t size);

/* Writes upper-case hexadecimal. `text` holds 2 * size + 1 bytes. */
void text_from_bytes(char *text, const uint8_t *bytes, size_t size);

/*
 * Copies `source` with control characters, and bytes that are not UTF-8, written as \xNN. The result is
 * one line of valid UTF-8, cut to fit. Returns its length.
 */
size_t text_escape(char *target, size_t size, const char *source);

/* Whether text_escape() would change nothing. */
bool text_is_printable(const char *text);

/* Reads the first line of a small file, such as one in sysfs. Returns 0 or a negative errno. */
int text_read_line(char *line, size_t size, const char *path);
