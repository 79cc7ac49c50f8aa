/* The socket on which a benchmark's two sides agree; no measured data crosses it. Main thread.
 *
 * Every call blocks, bounded by the watchdog, and ends the program if it fails. */
#pragma once

#include <stddef.h>

/* These take HOST:PORT, with an IPv6 address in brackets, and return a connected socket. */
int channel_accept(const char *address);
int channel_dial(const char *address);

void channel_send(int fd, const void *bytes, size_t size);
void channel_receive(int fd, void *bytes, size_t size);
