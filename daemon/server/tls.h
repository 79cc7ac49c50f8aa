/* TLS 1.3 with a pre-shared key, on a channel to a peer. The channel owns it; nothing blocks. */
#pragma once

#include "common/frame.h"
#include "daemon/settings/cluster_keys.h"

struct tls;

/* Whether a caller's first four bytes begin a handshake. No frame's length looks like this. */
bool tls_is_hello(const uint8_t first[4]);

/* What it sends goes to the end of `wire`. `keys` must last, and may change. NULL if memory ran
 * out. A dialler offers one key; the other side takes `first` for bytes that it has read already.
 */
struct tls *tls_dial(int socket, struct frame_writer *wire, const struct cluster_keys *keys,
                     unsigned key);
struct tls *tls_accept(int socket, struct frame_writer *wire, const struct cluster_keys *keys,
                       const uint8_t first[4]);
void tls_free(struct tls *tls);

/* FRAME_READY once it is done, and FRAME_CLOSED with the reason if it has failed. */
enum frame_status tls_shake_hands(struct tls *tls, struct error *why);
/* After that. The first is for a frame_reader. */
ssize_t tls_receive(void *tls, void *bytes, size_t size);
bool tls_send(struct tls *tls, const ProtobufCMessage *message);
/* Messages wait to share a record, and reach the wire once it is sealed. Both take NULL. */
bool tls_has_unsealed(const struct tls *tls);
bool tls_seal(struct tls *tls);
/* Whether its key is still one of the keys. */
bool tls_is_current(const struct tls *tls);
