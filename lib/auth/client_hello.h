/* The pre-shared keys that a TLS 1.3 ClientHello offers (RFC 8446, 4.2.11), and which key an offer means. */
#pragma once

#include "auth/psk.h"

#define PSK_MAX_OFFERS 4

struct psk_offer {
	char identity[PSK_IDENTITY_SIZE];
	size_t binder_length; /* As it was sent; 0 if there is none. */
	uint8_t binder[PSK_MAX_SIZE];
};

struct psk_offers {
	size_t count;
	size_t binders_size; /* The end of the ClientHello that the binders do not cover. */
	struct psk_offer offers[PSK_MAX_OFFERS];
};

/* Reads the first offers of a pre_shared_key extension. It leaves out identities that cannot be NVMe's. */
void psk_read_offers(struct psk_offers *offers, const uint8_t *extension, size_t size);

/* The scheme of the candidate that made an offer's binder in a connection's first ClientHello, or -1. */
int psk_match(const struct psk_candidates *candidates, const struct psk_offers *offers, size_t index,
	      struct iovec hello);

/*
 * The candidate that made an offer's binder in a connection's first ClientHello, or else the first candidate.
 * This only chooses: the TLS library checks the binder itself.
 */
enum psk_scheme psk_choose(const struct psk_candidates *candidates, const struct psk_offers *offers,
			   size_t index, struct iovec hello);
