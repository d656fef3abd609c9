/* An HTTP or HTTPS port, served by libmicrohttpd in a reactor's loop, which it never blocks. */
#pragma once

#include <microhttpd.h>

#include "reactor/acceptor.h"

#define HTTP_IDLE_SECONDS 10

/* Its owner sets the members up to `context`, and zeroes the others. */
struct http_server {
	const char *name; /* For messages, such as "--metrics". */
	unsigned int max_connections;
	/* A newcomer to a full server replaces the oldest client that http_server_trust() has not named. */
	bool evicts;
	const char *certificate; /* For HTTPS: PEM text, which must outlive the server. */
	const char *private_key;
	MHD_AccessHandlerCallback answer;
	MHD_RequestCompletedCallback completed; /* May be NULL. */
	void *context;				/* For those two. */

	struct acceptor_ops acceptor_ops;
	struct acceptor acceptor;
	struct reactor *reactor;
	struct MHD_Daemon *daemon;
	struct watch watch;
	struct timer timer;
	struct list untrusted;
	struct list idle; /* Trusted clients between two requests. */
	bool is_paused;
	unsigned int evicted; /* Those that the library has not closed yet. */
	char library_message[256];
};

/* Reads "ADDRESS:PORT", with an IPv6 address in brackets. */
int http_parse_address(const char *text, union socket_address *address, struct error *error);

/* Clients wait until http_server_serve(). It needs no reactor. Returns 0 or a negative errno. */
int http_server_open(struct http_server *server, union socket_address *address);
int http_server_serve(struct http_server *server, struct reactor *reactor, struct error *error);

/* Lets the library work, as after MHD_resume_connection(). Not inside one of its callbacks. */
void http_server_run(struct http_server *server);

/* At any stage, also twice. No connection may be suspended. */
void http_server_close(struct http_server *server);

/* The first keeps the client from being evicted. The second says that such a client has its response. */
void http_server_trust(struct MHD_Connection *connection);
void http_server_note_idle(struct http_server *server, struct MHD_Connection *connection);

/* While it is paused, newcomers wait in the kernel, and the connections of idle clients are closed. */
void http_server_pause(struct http_server *server, bool is_paused);
unsigned int http_server_count_clients(const struct http_server *server);

/* Whether http_server_serve() would take the certificate and the key. It needs no socket. */
int http_server_check(struct http_server *server, struct error *error);

/* Queues a response with a copy of `body`. `header` is one more header's name, or NULL. */
enum MHD_Result http_respond(struct MHD_Connection *connection, unsigned int status, const char *content_type,
			     const char *body, size_t length, const char *header, const char *value);
