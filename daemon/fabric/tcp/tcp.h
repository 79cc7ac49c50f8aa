/* The TCP back end, on the kernel's sockets. It does not listen: the owner of the daemon's port
 * hands it the streams that arrive there. The control thread. */
#pragma once

#include "common/topology/address.h"
#include "daemon/fabric/fabric.h"
#include "proto/stream.h"

/* Its streams leave from the address in `nic`. Call it before any thread starts. */
struct fabric *tcp_open(const struct nic_info *nic);
/* Says where peers are to dial for this NIC. Call it before the first link is opened. */
void tcp_advertise(struct fabric *fabric, const struct socket_address *address);
/* Takes a non-blocking socket from which `hello` has been read, and has a worker check the proof.
 * False if the hello names none of this fabric's queues; the socket then stays the caller's. */
bool tcp_admit(struct fabric *fabric, int socket, const struct stream_frame *hello);

/* Whether a connection's first four bytes are those of a stream. */
static inline bool tcp_is_hello(uint32_t first_word)
{
    return first_word == STREAM_MARK + STREAM_HELLO_EXPRESS ||
           first_word == STREAM_MARK + STREAM_HELLO_BULK;
}
