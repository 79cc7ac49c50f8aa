/* Parsing, printing and comparing addresses. Pure functions. */
#pragma once

#include <stddef.h>
#include <sys/socket.h>

#include "common/topology/nic.h"

struct socket_address {
    struct ip_address ip;
    uint16_t port;
};

enum {
    SOCKET_TEXT_SIZE = IP_TEXT_SIZE + 8
};

bool ip_is_v4(const struct ip_address *ip);
bool ip_is_unspecified(const struct ip_address *ip);
bool ip_is_loopback(const struct ip_address *ip);
bool ip_is_link_local(const struct ip_address *ip);
bool ip_is_multicast(const struct ip_address *ip);
bool subnet_contains(const struct subnet *subnet, const struct ip_address *ip);

bool ip_parse(const char *text, struct ip_address *ip);
/* ADDRESS/BITS, or an address alone. */
bool subnet_parse(const char *text, struct subnet *subnet);
/* ADDRESS:PORT, with an IPv6 address in brackets. */
bool socket_address_parse(const char *text, struct socket_address *address);

/* Each returns `text`. */
char *ip_format(const struct ip_address *ip, char text[IP_TEXT_SIZE]);
char *socket_address_format(const struct socket_address *address, char text[SOCKET_TEXT_SIZE]);

socklen_t socket_address_to_system(const struct socket_address *address,
                                   struct sockaddr_storage *system);
/* False unless it is IPv4 or IPv6. */
bool socket_address_from_system(const struct sockaddr *system, struct socket_address *address);
