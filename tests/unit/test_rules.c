/* Small pure functions, each against a table. */
#include <unistd.h>

#include "client/nccl/protocols.h"
#include "common/text.h"
#include "daemon/node/dial_policy.h"
#include "daemon/node/identity.h"
#include "proto/version.h"
#include "tests/unit/unit.h"

TEST(foreign_text_is_made_plain)
{
    static const char *const cases[][2] = {
        {"plain, \u00e9 \u20ac \U0001f6a2", "plain, \u00e9 \u20ac \U0001f6a2"},
        {"a\n\x1b[2J\x7f", "a??[2J?"},
        {"C1 \xc2\x9b", "C1 ??"},
        {"overlong \xc0\xaf \xe0\x80\xaf", "overlong ?? ???"},
        {"surrogate \xed\xa0\x80", "surrogate ???"},
        {"too high \xf4\x90\x80\x80 \xff", "too high ???? ?"},
        {"new line \xe2\x80\xa8", "new line ???"},
        {"cut short \xf0\x9f\x9a", "cut short ???"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *text = alloc_copy(cases[i][0], strlen(cases[i][0]) + 1);
        text_make_plain(text);
        assert_string_equal(text, cases[i][1]);
        free(text);
    }
}

TEST(the_highest_common_version_is_agreed)
{
    static const uint32_t cases[][5] = {
        {1, 1, 1, 1, 1}, {1, 5, 1, 2, 2}, {1, 3, 3, 9, 3},          {2, 4, 1, 9, 4},
        {1, 1, 2, 2, 0}, {1, 5, 0, 0, 0}, {1, 2, 1, UINT32_MAX, 2}, {1, 5, 4, 2, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const uint32_t *row = cases[i];
        assert_int_equal(version_agree(row[0], row[1], row[2], row[3]), row[4]);
        assert_int_equal(version_agree(row[2], row[3], row[0], row[1]), row[4]);
    }
}

TEST(a_job_without_a_setting_is_kept_within_the_weakest_path)
{
    assert_null(choose_protocols("", ORDER_LL128, true).set_to);
    assert_int_equal(choose_protocols("", ORDER_LL128, true).order, ORDER_LL128);
    assert_int_equal(choose_protocols("", ORDER_LL128, false).order, ORDER_LL);
    assert_null(choose_protocols("", ORDER_LL, false).set_to);
    assert_string_equal(choose_protocols("", ORDER_LL, true).set_to, "NCCL_PROTO=^LL128");
    assert_int_equal(choose_protocols("", ORDER_LL, true).order, ORDER_LL);
    assert_string_equal(choose_protocols("", ORDER_SIMPLE, false).set_to, "NCCL_PROTO=Simple");
    assert_int_equal(choose_protocols("", ORDER_SIMPLE, true).order, ORDER_SIMPLE);
}

TEST(a_jobs_own_setting_stands_and_is_read_as_nccl_reads_it)
{
    static const struct {
        const char *setting;
        enum write_order order;
    } cases[] = {
        {"Simple", ORDER_SIMPLE},
        {"simple,ll", ORDER_LL},
        {"LL", ORDER_LL},
        {"Simple, ll128", ORDER_LL128},
        {"^LL128", ORDER_LL},
        {"^LL", ORDER_LL128},
        {"^LL,LL128", ORDER_SIMPLE},
        {"^Simple", ORDER_LL128},
        {"Simple;allreduce:LL", ORDER_LL},
        {"LL,Simple;allreduce:^LL", ORDER_LL128},
        {"Simple;allreduce:Simple;broadcast:LL128", ORDER_LL128},
        {"allreduce:Simple", ORDER_LL},
        {"Simple;", ORDER_SIMPLE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct protocol_choice choice = choose_protocols(cases[i].setting, ORDER_SIMPLE, false);
        if (choice.order != cases[i].order || choice.set_to)
            FAIL("%s gives %s", cases[i].setting, write_order_name(choice.order));
    }
}

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(containers_and_slurm_jobs_are_found_in_cgroups)
{
    static const char *const cases[][3] = {
        {"0::/user.slice/user-1000.slice/session-2.scope", "", ""},
        {"0::/system.slice/docker-" ID ".scope", "0123456789ab", ""},
        {"12:pids:/docker/" ID "\n0::/", "0123456789ab", ""},
        {"0::/kubepods/burstable/pod1f2e3d4c-aaaa/cri-containerd-" ID ".scope", "0123456789ab", ""},
        {"0::/too-long/" ID "0", "", ""},
        {"0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_1", "", "4711"},
        {"5:memory:/slurm/uid_1000/job_12/step_batch", "", "12"},
        {"0::/other/job_5", "", ""},
        {"", "", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct identity identity = {0};
        identity_parse_cgroup(&identity, cases[i][0]);
        assert_string_equal(identity.container, cases[i][1]);
        assert_string_equal(identity.slurm_job, cases[i][2]);
    }
}

TEST(an_identity_has_names_where_there_are_any)
{
    struct identity own = {0}, unknown = {0};
    identity_read(&own, getpid(), 0);
    assert_string_equal(own.user, "root");
    assert_string_equal(own.process, "test_rules");
    identity_read(&unknown, 0, 1987654321);
    assert_string_equal(unknown.user, "1987654321");
    assert_string_equal(unknown.process, "");
}

static const char *own_address = "192.0.2.1";

/* The key that forbids it, or "" if it is allowed. Nothing is dialled. */
static const char *verdict(const char *setting, const char *target)
{
    static struct node node;
    struct settings_source source = {
        .path = "/dev/null", .overrides = &setting, .override_count = 1};
    struct socket_address address;
    struct error why;
    CHECK(settings_load(&node.settings, &source, &why) && socket_address_parse(target, &address) &&
          ip_parse(own_address, &node.address.ip));
    if (dial_is_allowed(&node, &address, &why))
        return "";
    CHECK_SAYS(why.text, target);
    return strstr(why.text, "peers.allow")   ? "allow"
           : strstr(why.text, "peers.ports") ? "ports"
                                             : "?";
}

TEST(the_daemon_dials_only_what_its_settings_allow)
{
    static const char *const cases[][3] = {
        {"peers.allow=auto", "192.0.2.1:7483", ""},
        {"peers.allow=auto", "198.51.100.7:7483", ""},
        {"peers.allow=auto", "[2001:db8::7]:7483", ""},
        {"peers.allow=auto", "198.51.100.7:7484", "ports"},
        {"peers.allow=auto", "127.0.0.1:7483", "allow"},
        {"peers.allow=auto", "[::1]:7483", "allow"},
        {"peers.allow=auto", "169.254.7.7:7483", "allow"},
        {"peers.allow=auto", "[fe80::7]:7483", "allow"},
        {"peers.allow=auto", "0.0.0.0:7483", "allow"},
        {"peers.allow=auto", "233.252.0.1:7483", "allow"},
        {"peers.allow=198.51.100.0/24", "198.51.100.7:7483", ""},
        {"peers.allow=198.51.100.0/24", "198.51.101.7:7483", "allow"},
        {"peers.allow=0.0.0.0/0", "0.0.0.0:7483", "allow"},
        {"peers.listen=127.0.0.1:7483", "127.0.0.2:1024", ""},
        {"peers.listen=127.0.0.1:7483", "127.0.0.1:1023", "ports"},
        {"peers.listen=127.0.0.1:7483", "198.51.100.7:7483", "allow"},
        {"peers.listen=0.0.0.0:0", "198.51.100.7:40000", ""},
        {"peers.ports=7000-7001", "198.51.100.7:7001", ""},
        {"peers.ports=7000-7001", "198.51.100.7:7483", "ports"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (strcmp(verdict(cases[i][0], cases[i][1]), cases[i][2]) != 0)
            FAIL("%s with %s", cases[i][1], cases[i][0]);
}

static void a_node_with_a_link_local_address_dials_its_like(void **state)
{
    (void)state;
    const char *usual = own_address;
    own_address = "169.254.3.4";
    assert_string_equal(verdict("peers.allow=auto", "169.254.7.7:7483"), "");
    assert_string_equal(verdict("peers.allow=auto", "169.254.169.1:7483"), "allow");
    assert_string_equal(verdict("peers.allow=auto", "169.254.170.1:7483"), "allow");
    assert_string_equal(verdict("peers.allow=auto", "[fe80::7]:7483"), "allow");
    own_address = usual;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(foreign_text_is_made_plain),
        cmocka_unit_test(the_highest_common_version_is_agreed),
        cmocka_unit_test(a_job_without_a_setting_is_kept_within_the_weakest_path),
        cmocka_unit_test(a_jobs_own_setting_stands_and_is_read_as_nccl_reads_it),
        cmocka_unit_test(containers_and_slurm_jobs_are_found_in_cgroups),
        cmocka_unit_test(an_identity_has_names_where_there_are_any),
        cmocka_unit_test(the_daemon_dials_only_what_its_settings_allow),
        cmocka_unit_test(a_node_with_a_link_local_address_dials_its_like),
    };
    return cmocka_run_group_tests_name("rules", tests, NULL, NULL);
}
