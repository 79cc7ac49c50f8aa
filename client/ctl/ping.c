#include <netdb.h>
#include <string.h>

#include "client/ctl/ask.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"
#include "common/topology/address.h"
#include "proto/paths.h"

/* HOST, HOST:PORT, an IPv6 address, or one in brackets with or without :PORT. */
static bool split_target(const char *target, struct words *host, uint16_t *port)
{
    const char *rest = target + strlen(target), *colon = strchr(target, ':');
    *host = words("%s", target);
    if (*target == '[') {
        const char *bracket = strchr(target, ']');
        if (!bracket)
            return false;
        *host = words("%.*s", (int)(bracket - target - 1), target + 1);
        rest = bracket + 1;
    } else if (colon && !strchr(colon + 1, ':')) {
        *host = words("%.*s", (int)(colon - target), target);
        rest = colon;
    }
    struct socket_address parsed = {.port = DEFAULT_PEER_PORT};
    bool ok = !*rest || (*rest == ':' && socket_address_parse(words("[::]%s", rest).text, &parsed));
    *port = parsed.port;
    return ok && parsed.port && host->text[0];
}

/* IPv4 first, since daemons listen only there by default. */
static bool resolve(const char *host, struct socket_address *address)
{
    struct addrinfo *all, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, NULL, &hints, &all);
    if (error) {
        complain("cannot resolve %s: %s", host, gai_strerror(error));
        return false;
    }
    bool ok = false;
    for (const struct addrinfo *each = all; each; each = each->ai_next)
        if (!ok || (each->ai_family == AF_INET && !ip_is_v4(&address->ip)))
            ok = socket_address_from_system(each->ai_addr, address);
    freeaddrinfo(all);
    return ok;
}

static void print_rails(const Ferry__PingResult *result)
{
    struct table table = {0};
    TABLE_ROW(&table, "NIC", "REMOTE NIC", ">ROUND TRIP", "RESULT");
    for (size_t i = 0; i < result->n_rails; i++) {
        const Ferry__RailResult *rail = result->rails[i];
        TABLE_ROW(&table, rail->nic, or_dash(rail->remote_nic),
                  rail->ok ? as_duration(rail->round_trip_ns).text : "-",
                  rail->ok ? "ok" : words("FAILED: %s", rail->reason).text);
    }
    table_print(&table);
}

int command_ping(const struct invocation *call)
{
    struct words host;
    uint16_t port;
    if (!split_target(call->arguments[0], &host, &port)) {
        complain("\"%s\" is not HOST or HOST:PORT, with a port from 1 to 65535",
                 call->arguments[0]);
        return EXIT_USAGE;
    }
    struct socket_address address;
    if (!resolve(host.text, &address))
        return EXIT_FAILURE;
    address.port = port;

    char text[SOCKET_TEXT_SIZE];
    struct answer answer;
    if (!ask_ping(call, socket_address_format(&address, text), &answer))
        return answer_fail(&answer);
    const Ferry__PingResult *result = answer.reply->ping;
    if (call->json)
        json_print(json_from_message(&result->base));
    else
        print_rails(result);
    int status = result->n_rails ? EXIT_SUCCESS : fail("there is no rail to %s", text);
    for (size_t i = 0; i < result->n_rails; i++)
        if (!result->rails[i]->ok)
            status = EXIT_FAILURE;
    answer_free(&answer);
    return status;
}
