#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/topology/address.h"

#define EACH(item, ...)                                                                    \
    for (const char *const *item##_at = (const char *const[]){__VA_ARGS__, NULL}, *(item); \
         ((item) = *item##_at); item##_at++)

static const struct ip_address *ip(const char *text)
{
    static struct ip_address parsed;
    assert_true(ip_parse(text, &parsed));
    return &parsed;
}

static bool contains(const char *subnet_text, const char *address)
{
    struct subnet subnet;
    assert_true(subnet_parse(subnet_text, &subnet));
    return subnet_contains(&subnet, ip(address));
}

static void addresses_are_classified(void **state)
{
    (void)state;
    assert_true(ip_is_v4(ip("0000:0000:0000:0000:0000:ffff:c000:0205")));
    assert_false(ip_is_v4(ip("::1")));
    assert_true(ip_is_unspecified(ip("0.0.0.0")) && ip_is_unspecified(ip("::")));
    assert_true(ip_is_loopback(ip("127.9.9.9")) && ip_is_loopback(ip("::1")));
    assert_true(ip_is_link_local(ip("169.254.0.1")) && ip_is_link_local(ip("febf::1")));
    assert_true(ip_is_multicast(ip("224.0.0.1")) && ip_is_multicast(ip("ff02::1")));
    EACH(text, "192.0.2.5", "2001:db8::5", "fec0::1", "169.253.0.1")
    {
        assert_false(ip_is_unspecified(ip(text)) || ip_is_loopback(ip(text)));
        assert_false(ip_is_link_local(ip(text)) || ip_is_multicast(ip(text)));
    }
}

static void subnets_end_at_their_last_bit(void **state)
{
    (void)state;
    assert_true(contains("192.0.2.0/25", "192.0.2.127"));
    assert_false(contains("192.0.2.0/25", "192.0.2.128"));
    assert_true(contains("192.0.2.5", "192.0.2.5"));
    assert_false(contains("192.0.2.5", "192.0.2.4"));
    assert_false(contains("0.0.0.0/0", "2001:db8::1"));
    assert_true(contains("::/0", "192.0.2.1"));
    assert_true(contains("2001:db8::/33", "2001:db8:7fff::1"));
    assert_false(contains("2001:db8::/33", "2001:db8:8000::1"));
}

static void malformed_text_is_refused(void **state)
{
    (void)state;
    struct subnet subnet;
    struct socket_address address;
    EACH(text, "", "/8", "10.0.0.0/", "10.0.0.0/33", "::/129", "10.0.0.0/-1", "10.0.0/8", "::/8x")
    {
        assert_false(subnet_parse(text, &subnet));
    }
    EACH(text, "", ":1", "10.0.0.1", "10.0.0.1:", "10.0.0.1:65536", "::1:80", "[]:1", "host:1")
    {
        assert_false(socket_address_parse(text, &address));
    }
}

static void socket_addresses_survive_every_form(void **state)
{
    (void)state;
    EACH(text, "192.0.2.5:7483", "[2001:db8::5]:65535", "0.0.0.0:0")
    {
        struct socket_address before, after;
        struct sockaddr_storage system;
        char printed[SOCKET_TEXT_SIZE];
        assert_true(socket_address_parse(text, &before));
        socket_address_to_system(&before, &system);
        assert_int_equal(system.ss_family, text[0] == '[' ? AF_INET6 : AF_INET);
        assert_true(socket_address_from_system((struct sockaddr *)&system, &after));
        assert_string_equal(socket_address_format(&after, printed), text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_classified),
        cmocka_unit_test(subnets_end_at_their_last_bit),
        cmocka_unit_test(malformed_text_is_refused),
        cmocka_unit_test(socket_addresses_survive_every_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
