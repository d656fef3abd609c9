/* Stands in for libFuzzer: gives a harness each input of a corpus file, whose form corpus.py describes. */
#include "fuzz.h"

static void decode(const char *line, FILE *output)
{
	while (*line && *line != '\n') {
		int byte = (unsigned char)*line++;
		unsigned long count = 1;
		char *end;

		if (byte == '%') {
			require(line[0] && line[1]);
			byte = (int)strtoul((const char[]){ line[0], line[1], '\0' }, NULL, 16);
			line += 2;
			if (*line == '*') {
				count = strtoul(line + 1, &end, 10);
				require(*end == ';');
				line = end + 1;
			}
		}
		while (count-- > 0)
			fputc(byte, output);
	}
}

static void replay(const char *line)
{
	char *decoded;
	size_t size;
	FILE *output = open_memstream(&decoded, &size);

	require(output);
	decode(line, output);
	require(fclose(output) == 0);

	/* Without the stream's spare room, for ASan's sake. */
	uint8_t *data = malloc(MAX(size, 1));

	require(data);
	LLVMFuzzerTestOneInput(memcpy(data, decoded, size), size);
	free(data);
	free(decoded);
}

int main(int argc, char **argv)
{
	FILE *corpus = argc == 2 ? fopen(argv[1], "re") : NULL;
	unsigned int inputs = 0;
	char *line = NULL;
	size_t size = 0;

	if (!corpus) {
		fprintf(stderr, "usage: %s CORPUS\n", argv[0]);
		return 2;
	}
	for (unsigned int number = 1; getline(&line, &size, corpus) > 0; number++) {
		if (line[0] == '#')
			continue;
		fprintf(stderr, "line %u\n", number);
		replay(line);
		inputs++;
	}
	free(line);
	fclose(corpus);
	require(inputs > 0);
	return 0;
}
