/*
 * The most that the kernel's TCP allows: two pinned, polling processes exchange the bytes of 4 KiB NVMe/TCP
 * reads at depth 128 over loopback, and do no protocol work. It prints the reads per second.
 *
 * usage: floor SERVER_CORE CLIENT_CORE MILLISECONDS
 */
#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tcp/receiver.h"
#include "tcp/socket.h"
#include "util/clock.h"
#include "util/text.h"

#define DEPTH 128
#define BATCH 64
#define BLOCK (4 * KIB)
#define COMMAND sizeof(struct nvme_tcp_capsule_cmd)
#define HEADER sizeof(struct nvme_tcp_data)
#define ANSWER (HEADER + BLOCK)
#define WARM_UP (50 * MILLISECOND)

static _Alignas(BLOCK) char blocks[DEPTH][BLOCK];
static _Alignas(BLOCK) char scratch[TCP_SCRATCH_SIZE];
static char headers[BATCH * COMMAND];

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	perror(what);
	exit(EXIT_FAILURE);
}

static void pin(uint64_t core)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(core, &only);
	require(sched_setaffinity(0, sizeof(only), &only) == 0, "floor: cannot use that core");
}

/* Sends what follows byte *sent of the stream of answers, up to answer `wanted`. */
static bool send_answers(int fd, uint64_t *sent, uint64_t wanted)
{
	struct iovec whole[2 * BATCH];
	struct iovec rest[2 * BATCH];
	size_t count = 0;

	for (uint64_t answer = *sent / ANSWER; answer < wanted && count < ARRAY_SIZE(whole); answer++) {
		whole[count++] = (struct iovec){ headers, HEADER };
		whole[count++] = (struct iovec){ blocks[answer % DEPTH], BLOCK };
	}

	size_t length = count / 2 * ANSWER - *sent % ANSWER;
	struct msghdr message = { .msg_iov = rest };

	message.msg_iovlen = iov_slice(&(struct iov_cursor){ whole, *sent % ANSWER }, &length, rest, count);

	ssize_t taken = sendmsg(fd, &message, MSG_NOSIGNAL);

	*sent += taken > 0 ? (uint64_t)taken : 0;
	return taken > 0;
}

static void serve(int fd)
{
	uint64_t received = 0;
	uint64_t sent = 0;

	for (ssize_t length; (length = recv(fd, scratch, sizeof(scratch), MSG_DONTWAIT)) != 0;) {
		if (length < 0 && errno != EAGAIN)
			return;
		received += length > 0 ? (uint64_t)length : 0;
		while (sent / ANSWER < received / COMMAND) {
			if (!send_answers(fd, &sent, received / COMMAND))
				return;
		}
	}
}

/* Copies the data to each read's own buffer, as an initiator must. `position` is that of scratch in the
 * stream. */
static void deliver(uint64_t position, size_t length)
{
	for (size_t done = 0, piece; done < length; done += piece) {
		size_t offset = (position + done) % ANSWER;

		piece = MIN(length - done, (offset < HEADER ? HEADER : ANSWER) - offset);
		if (offset >= HEADER)
			memcpy(blocks[(position + done) / ANSWER % DEPTH] + offset - HEADER, scratch + done,
			       piece);
	}
}

static double ask(int fd, uint64_t duration)
{
	uint64_t start = clock_now() + WARM_UP;
	uint64_t before_start = 0;
	uint64_t received = 0;
	uint64_t asked = 0;

	for (uint64_t now; (now = clock_now()) < start + duration;) {
		for (size_t count; (count = MIN(received / ANSWER + DEPTH - asked, BATCH)) > 0;
		     asked += count)
			require(send(fd, headers, count * COMMAND, MSG_NOSIGNAL) ==
					(ssize_t)(count * COMMAND),
				"floor: send");

		ssize_t length = recv(fd, scratch, sizeof(scratch), MSG_DONTWAIT);

		require(length > 0 || (length < 0 && errno == EAGAIN), "floor: recv");
		if (length > 0) {
			deliver(received, (size_t)length);
			received += (uint64_t)length;
		}
		if (now < start)
			before_start = received;
	}
	return (double)(received - before_start) / ANSWER * SECOND / (double)duration;
}

static void connect_pair(int *server, int *client)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	*client = socket(AF_INET, SOCK_STREAM, 0);
	require(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, 1) == 0 &&
			getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
			connect(*client, (struct sockaddr *)&address, length) == 0,
		"floor: cannot connect");
	*server = accept(listener, NULL, NULL);
	require(tcp_socket_prepare(*server, 0) == 0 && tcp_socket_prepare(*client, 0) == 0,
		"floor: cannot accept");
	close(listener);
}

int main(int count, char **arguments)
{
	uint64_t cores[2];
	uint64_t milliseconds;
	int server;
	int client;

	if (count != 4 || !text_to_number(arguments[1], CPU_SETSIZE - 1, &cores[0]) ||
	    !text_to_number(arguments[2], CPU_SETSIZE - 1, &cores[1]) ||
	    !text_to_number(arguments[3], 60000, &milliseconds) || milliseconds == 0) {
		fputs("usage: floor SERVER_CORE CLIENT_CORE MILLISECONDS (up to 60000)\n", stderr);
		return EXIT_FAILURE;
	}
	connect_pair(&server, &client);

	pid_t child = fork();

	require(child >= 0, "floor: fork");
	pin(cores[child != 0]);
	memset(blocks, 1, sizeof(blocks));
	close(child ? server : client);
	if (child == 0) {
		serve(server);
		return EXIT_SUCCESS;
	}
	printf("%.0f\n", ask(client, milliseconds * MILLISECOND));
	close(client);
	waitpid(child, NULL, 0);
	return EXIT_SUCCESS;
}
