#include "common/topology/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    V4_AT = 12
};

static const struct ip_address v4_prefix = {{[10] = 0xff, [11] = 0xff}};

bool ip_is_v4(const struct ip_address *ip)
{
    return memcmp(ip, &v4_prefix, V4_AT) == 0;
}

bool ip_is_unspecified(const struct ip_address *ip)
{
    return memcmp(ip, &in6addr_any, sizeof *ip) == 0 || memcmp(ip, &v4_prefix, sizeof *ip) == 0;
}

bool ip_is_loopback(const struct ip_address *ip)
{
    return ip_is_v4(ip) ? ip->bytes[V4_AT] == 127 : memcmp(ip, &in6addr_loopback, sizeof *ip) == 0;
}

bool ip_is_link_local(const struct ip_address *ip)
{
    if (ip_is_v4(ip))
        return ip->bytes[V4_AT] == 169 && ip->bytes[V4_AT + 1] == 254;
    return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

bool ip_is_multicast(const struct ip_address *ip)
{
    return ip_is_v4(ip) ? ip->bytes[V4_AT] >= 224 : ip->bytes[0] == 0xff;
}

bool subnet_contains(const struct subnet *subnet, const struct ip_address *ip)
{
    unsigned whole = subnet->bits / 8, rest = subnet->bits % 8;
    if (subnet->bits > 128 || memcmp(&subnet->address, ip, whole) != 0)
        return false;
    return !rest || !((subnet->address.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest));
}

bool ip_parse(const char *text, struct ip_address *ip)
{
    *ip = v4_prefix;
    return inet_pton(AF_INET, text, ip->bytes + V4_AT) == 1 || inet_pton(AF_INET6, text, ip) == 1;
}

static bool parse_ip_part(const char *text, size_t length, struct ip_address *ip)
{
    char part[IP_TEXT_SIZE];
    if (length >= sizeof part)
        return false;
    memcpy(part, text, length);
    part[length] = '\0';
    return ip_parse(part, ip);
}

static bool parse_number(const char *text, unsigned long max, unsigned long *number)
{
    char *end;
    *number = strtoul(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && *number <= max;
}

bool subnet_parse(const char *text, struct subnet *subnet)
{
    size_t length = strcspn(text, "/");
    unsigned long width = memchr(text, ':', length) ? 128 : 32, bits = width;
    if (!parse_ip_part(text, length, &subnet->address) ||
        (text[length] && !parse_number(text + length + 1, width, &bits)))
        return false;
    subnet->bits = (uint8_t)(128 - width + bits);
    return true;
}

bool socket_address_parse(const char *text, struct socket_address *address)
{
    const char *colon = strrchr(text, ':');
    unsigned long port;
    if (!colon || !parse_number(colon + 1, UINT16_MAX, &port))
        return false;
    address->port = (uint16_t)port;
    size_t length = (size_t)(colon - text);
    if (length > 2 && text[0] == '[' && colon[-1] == ']')
        return parse_ip_part(text + 1, length - 2, &address->ip);
    return !memchr(text, ':', length) && parse_ip_part(text, length, &address->ip);
}

char *ip_format(const struct ip_address *ip, char text[IP_TEXT_SIZE])
{
    if (ip_is_v4(ip))
        inet_ntop(AF_INET, ip->bytes + V4_AT, text, IP_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, ip, text, IP_TEXT_SIZE);
    return text;
}

char *socket_address_format(const struct socket_address *address, char text[SOCKET_TEXT_SIZE])
{
    char ip[IP_TEXT_SIZE];
    snprintf(text, SOCKET_TEXT_SIZE, ip_is_v4(&address->ip) ? "%s:%u" : "[%s]:%u",
             ip_format(&address->ip, ip), address->port);
    return text;
}

socklen_t socket_address_to_system(const struct socket_address *address,
                                   struct sockaddr_storage *system)
{
    memset(system, 0, sizeof *system);
    if (ip_is_v4(&address->ip)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};
        memcpy(&v4.sin_addr, address->ip.bytes + V4_AT, sizeof v4.sin_addr);
        memcpy(system, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
    memcpy(&v6.sin6_addr, &address->ip, sizeof v6.sin6_addr);
    memcpy(system, &v6, sizeof v6);
    return sizeof v6;
}

bool socket_address_from_system(const struct sockaddr *system, struct socket_address *address)
{
    if (system->sa_family == AF_INET) {
        struct sockaddr_in v4;
        memcpy(&v4, system, sizeof v4);
        *address = (struct socket_address){v4_prefix, ntohs(v4.sin_port)};
        memcpy(address->ip.bytes + V4_AT, &v4.sin_addr, sizeof v4.sin_addr);
    } else if (system->sa_family == AF_INET6) {
        struct sockaddr_in6 v6;
        memcpy(&v6, system, sizeof v6);
        address->port = ntohs(v6.sin6_port);
        memcpy(&address->ip, &v6.sin6_addr, sizeof address->ip);
    }
    return system->sa_family == AF_INET || system->sa_family == AF_INET6;
}
