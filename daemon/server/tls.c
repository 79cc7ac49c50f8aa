#include "daemon/server/tls.h"

#include <endian.h>
#include <errno.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/alloc.h"

/* With a key exchange, so that a key which leaks later opens no recorded channel. */
#define PRIORITIES \
    "NORMAL:-VERS-ALL:+VERS-TLS1.3:-KX-ALL:+ECDHE-PSK:-GROUP-ALL:+GROUP-X25519:+GROUP-SECP256R1"

enum {
    SECRET_SIZE = 32,
    NAME_BYTES = 8,
    INPUT_SIZE = 4 << 10,
    UNSEALED_MAX = 8 << 10,
};

/* The name travels in the clear, so that the other side knows which of its keys to use. */
struct derived_key {
    uint8_t secret[SECRET_SIZE];
    char name[2 * NAME_BYTES + 1];
};

struct tls {
    gnutls_session_t session;
    gnutls_psk_client_credentials_t as_client;
    gnutls_psk_server_credentials_t as_server;
    int socket;
    struct frame_writer *wire;
    const struct cluster_keys *keys;
    struct derived_key key;
    bool lacks_the_key;
    /* A read would take the error of a dial that has failed away from the channel. */
    bool may_not_read;
    /* Read ahead, since GnuTLS would take two system calls for each message. */
    uint8_t input[INPUT_SIZE];
    size_t input_at, input_end;
};

bool tls_is_hello(const uint8_t first[4])
{
    return first[0] == 0x16 && first[1] == 0x03 && first[2];
}

static struct derived_key derive(const char *text)
{
    struct derived_key key = {0};
    uint8_t digest[SECRET_SIZE];
    gnutls_hmac_fast(GNUTLS_MAC_SHA256, text, strlen(text), "ferry key", 9, key.secret);
    gnutls_hmac_fast(GNUTLS_MAC_SHA256, text, strlen(text), "ferry name", 10, digest);
    gnutls_hex_encode(&(gnutls_datum_t){digest, NAME_BYTES}, key.name, &(size_t){sizeof key.name});
    return key;
}

static bool find_key(const struct cluster_keys *keys, const char *name, struct derived_key *key)
{
    for (unsigned i = 0; i < keys->count; i++)
        if (strcmp((*key = derive(keys->keys[i])).name, name) == 0)
            return true;
    return false;
}

static int give_key(gnutls_session_t session, const char *name, gnutls_datum_t *secret)
{
    struct tls *tls = gnutls_transport_get_ptr(session);
    tls->lacks_the_key = !find_key(tls->keys, name, &tls->key);
    if (tls->lacks_the_key || !(secret->data = gnutls_malloc(SECRET_SIZE)))
        return -1;
    memcpy(secret->data, tls->key.secret, secret->size = SECRET_SIZE);
    return 0;
}

static ssize_t push(void *context, const void *bytes, size_t size)
{
    uint8_t *room = frame_queue_bytes(((struct tls *)context)->wire, size);
    if (!room)
        return -1;
    memcpy(room, bytes, size);
    return (ssize_t)size;
}

static ssize_t pull(void *context, void *bytes, size_t size)
{
    struct tls *tls = context;
    if (tls->may_not_read) {
        errno = EAGAIN;
        return -1;
    }
    if (tls->input_at == tls->input_end) {
        ssize_t got = recv(tls->socket, tls->input, sizeof tls->input, 0);
        if (got <= 0)
            return got;
        tls->input_at = 0;
        tls->input_end = (size_t)got;
    }
    size_t left = tls->input_end - tls->input_at;
    size = size < left ? size : left;
    memcpy(bytes, tls->input + tls->input_at, size);
    tls->input_at += size;
    return (ssize_t)size;
}

static struct tls *tls_new(unsigned side, int socket, struct frame_writer *wire,
                           const struct cluster_keys *keys)
{
    struct tls *tls = NEW(struct tls);
    *tls = (struct tls){.socket = socket, .wire = wire, .keys = keys};
    if (gnutls_init(&tls->session, side | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS) != 0) {
        free(tls);
        return NULL;
    }
    gnutls_transport_set_ptr(tls->session, tls);
    gnutls_transport_set_push_function(tls->session, push);
    gnutls_transport_set_pull_function(tls->session, pull);
    /* The peer's own timeouts apply. */
    gnutls_handshake_set_timeout(tls->session, 0);
    return tls;
}

static struct tls *finish_setting_up(struct tls *tls, void *credentials)
{
    if (credentials && gnutls_priority_set_direct(tls->session, PRIORITIES, NULL) == 0 &&
        gnutls_credentials_set(tls->session, GNUTLS_CRD_PSK, credentials) == 0)
        return tls;
    tls_free(tls);
    return NULL;
}

struct tls *tls_dial(int socket, struct frame_writer *wire, const struct cluster_keys *keys,
                     unsigned key)
{
    struct tls *tls = tls_new(GNUTLS_CLIENT, socket, wire, keys);
    if (!tls)
        return NULL;
    tls->key = derive(keys->keys[key]);
    bool has_key = gnutls_psk_allocate_client_credentials(&tls->as_client) == 0 &&
                   gnutls_psk_set_client_credentials(
                       tls->as_client, tls->key.name,
                       &(gnutls_datum_t){tls->key.secret, SECRET_SIZE}, GNUTLS_PSK_KEY_RAW) == 0;
    if (!(tls = finish_setting_up(tls, has_key ? tls->as_client : NULL)))
        return NULL;
    /* The first step only queues the hello. A failure shows again at the next. */
    tls->may_not_read = true;
    gnutls_handshake(tls->session);
    tls->may_not_read = false;
    return tls;
}

struct tls *tls_accept(int socket, struct frame_writer *wire, const struct cluster_keys *keys,
                       const uint8_t first[4])
{
    struct tls *tls = tls_new(GNUTLS_SERVER, socket, wire, keys);
    if (!tls)
        return NULL;
    memcpy(tls->input, first, tls->input_end = 4);
    if (gnutls_psk_allocate_server_credentials(&tls->as_server) == 0)
        gnutls_psk_set_server_credentials_function(tls->as_server, give_key);
    return finish_setting_up(tls, tls->as_server);
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    gnutls_deinit(tls->session);
    if (tls->as_client)
        gnutls_psk_free_client_credentials(tls->as_client);
    if (tls->as_server)
        gnutls_psk_free_server_credentials(tls->as_server);
    free(tls);
}

enum frame_status tls_shake_hands(struct tls *tls, struct error *why)
{
    int result = gnutls_handshake(tls->session);
    if (result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED)
        return FRAME_AGAIN;
    if (result == 0)
        return FRAME_READY;
    if (tls->lacks_the_key)
        error_set(why, ERROR_KEY, "it has another key");
    else
        error_set(why, ERROR_KEY, "its handshake failed: %s", gnutls_strerror(result));
    return FRAME_CLOSED;
}

ssize_t tls_receive(void *tls, void *bytes, size_t size)
{
    ssize_t got = gnutls_record_recv(((struct tls *)tls)->session, bytes, size);
    errno = got == GNUTLS_E_AGAIN || got == GNUTLS_E_INTERRUPTED ? EAGAIN : EPROTO;
    return got < 0 ? -1 : got;
}

bool tls_send(struct tls *tls, const ProtobufCMessage *message)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    uint32_t prefix = htole32((uint32_t)length);
    uint8_t *frame = alloc_zeroed(1, length += sizeof prefix);
    memcpy(frame, &prefix, sizeof prefix);
    protobuf_c_message_pack(message, frame + sizeof prefix);
    gnutls_record_cork(tls->session);
    bool taken = gnutls_record_send(tls->session, frame, length) == (ssize_t)length;
    free(frame);
    return taken && (gnutls_record_check_corked(tls->session) < UNSEALED_MAX || tls_seal(tls));
}

bool tls_has_unsealed(const struct tls *tls)
{
    return tls && gnutls_record_check_corked(tls->session);
}

bool tls_seal(struct tls *tls)
{
    return !tls_has_unsealed(tls) || gnutls_record_uncork(tls->session, 0) >= 0;
}

bool tls_is_current(const struct tls *tls)
{
    struct derived_key key;
    return find_key(tls->keys, tls->key.name, &key);
}
