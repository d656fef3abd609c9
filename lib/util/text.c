/* Bounded strings, strict numbers, and escaping. */
#include "util/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool text_copy(char *target, size_t size, const char *source)
{
	size_t length = strnlen(source, size - 1);

	memcpy(target, source, length);
	target[length] = '\0';
	return length < size - 1 || source[length] == '\0';
}

void text_append(char *target, size_t size, const char *more)
{
	size_t length = strlen(target);

	text_copy(target + length, size - length, more);
}

void text_pad(char *field, size_t width, const char *source)
{
	size_t length = strnlen(source, width);

	memcpy(field, source, length);
	memset(field + length, ' ', width - length);
}

void text_unpad(char *target, const char *field, size_t width)
{
	size_t length = strnlen(field, width);

	while (length > 0 && field[length - 1] == ' ')
		length--;
	memcpy(target, field, length);
	target[length] = '\0';
}

bool text_to_number(const char *text, uint64_t maximum, uint64_t *value)
{
	bool hexadecimal = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
	const char *digits = hexadecimal ? text + 2 : text;
	size_t length = strspn(digits, hexadecimal ? "0123456789abcdefABCDEF" : "0123456789");

	if (length == 0 || digits[length] != '\0')
		return false;
	errno = 0;
	unsigned long long number = strtoull(digits, NULL, hexadecimal ? 16 : 10);
	if (errno != 0 || number > maximum)
		return false;
	*value = number;
	return true;
}

bool text_to_bytes(const char *text, uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++, text += 2) {
		if (i > 0 && *text == '-')
			text++;
		if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
			return false;
		bytes[i] = (uint8_t)strtoul((const char[]){ text[0], text[1], '\0' }, NULL, 16);
	}
	return *text == '\0';
}

void text_from_bytes(char *text, const uint8_t *bytes, size_t size)
{
	text[0] = '\0';
	for (size_t i = 0; i < size; i++)
		snprintf(text + 2 * i, 3, "%02X", bytes[i]);
}

/* The length of the printable UTF-8 character at `text`, or 0. *decoder is NULL until one is needed. */
static size_t printable_length(iconv_t *decoder, const char *text)
{
	if (isascii(*text))
		return *text >= 0x20 && *text != 0x7f;
	/* This conversion is part of the C library itself, and needs no locale. */
	if (!*decoder)
		*decoder = iconv_open("WCHAR_T", "UTF-8");
	if ((intptr_t)*decoder == -1)
		return 0;

	wchar_t character = 0;
	char *input = (char *)text;
	char *output = (char *)&character;

	iconv(*decoder, &input, &(size_t){ strnlen(text, 4) }, &output, &(size_t){ sizeof(character) });
	/* From the end of the C1 controls to the end of Unicode. */
	return character >= 0xa0 && character <= 0x10ffff ? (size_t)(input - text) : 0;
}

static void close_decoder(iconv_t decoder)
{
	if (decoder && (intptr_t)decoder != -1)
		iconv_close(decoder);
}

size_t text_escape(char *target, size_t size, const char *source)
{
	iconv_t decoder = NULL;
	size_t used = 0;

	while (*source) {
		size_t length = printable_length(&decoder, source);

		if (used + (length ? length : 4) >= size)
			break;
		if (length) {
			memcpy(target + used, source, length);
			used += length;
			source += length;
		} else {
			used += (size_t)snprintf(target + used, 5, "\\x%02x", (unsigned char)*source++);
		}
	}
	close_decoder(decoder);
	target[used] = '\0';
	return used;
}

bool text_is_printable(const char *text)
{
	iconv_t decoder = NULL;

	for (size_t length; (length = printable_length(&decoder, text));)
		text += length;
	close_decoder(decoder);
	return *text == '\0';
}

int text_read_line(char *line, size_t size, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	line[0] = '\0';
	if (fd < 0)
		return -errno;

	ssize_t length = read(fd, line, size - 1);
	int result = length < 0 ? -errno : 0;

	close(fd);
	line[length < 0 ? 0 : length] = '\0';
	line[strcspn(line, "\n")] = '\0';
	return result;
}
