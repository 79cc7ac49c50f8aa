#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <uchar.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/clock.h"
#include "daemon/base/alloc.h"
#include "daemon/settings/value.h"

static char path[] = "/tmp/ferry-settings-XXXXXX";
static struct settings loaded;
static struct error why;

static void write_file(const void *bytes, size_t size)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static bool load_bytes(const void *bytes, size_t size)
{
    write_file(bytes, size);
    return settings_load(&loaded, &(struct settings_source){.path = path}, &why);
}

static void load(const char *text)
{
    if (!load_bytes(text, strlen(text)))
        fail_msg("%s", why.text);
}

static void assert_says(const char *words)
{
    if (!strstr(why.text, words))
        fail_msg("\"%s\" is not in: %s", words, why.text);
}

static void assert_refused(const char *text, int line, const char *words)
{
    char place[64];
    if (load_bytes(text, strlen(text)))
        fail_msg("accepted: %s", text);
    snprintf(place, sizeof place, "%s:%d: ", path, line);
    assert_says(place);
    assert_says(words);
}

static void assert_loaded_is(const struct settings *expected)
{
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++)
        if (!value_equal(&loaded, expected, key))
            fail_msg("%s.%s differs", key->section, key->name);
}

static void assert_address(const struct socket_address *address, const char *expected)
{
    char text[SOCKET_TEXT_SIZE];
    assert_string_equal(socket_address_format(address, text), expected);
}

static void defaults(void **state)
{
    (void)state;
    struct settings expected = {
        .nics = {.retry_count = 7,
                 .ack_timeout = 20,
                 .queue_pairs = 1,
                 .relaxed_ordering = true,
                 .ece = true,
                 .data_direct = true,
                 .efa_direct = true},
        .peers = {.deadline = 30 * SECOND},
        .engine = {.spin = MILLISECOND, .stay_awake = 100 * MILLISECOND},
        .memory = {true},
        .gpu = {GPU_MODE_AUTO, 64 << 20},
        .limits = {UINT64_C(4) << 40, 262144, 131072, 4096, 1 << 30, 1024},
        .waits = {10 * SECOND, 30 * SECOND},
        .history = {64 << 20},
        .log = {LOG_INFO},
    };
    assert_true(socket_address_parse("0.0.0.0:7483", &expected.peers.listen));
    load("");
    assert_loaded_is(&expected);
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++)
        assert_true(value_assign(&loaded, key, key->preset, FROM_DEFAULT, &why));
}

static void every_key_reaches_its_field(void **state)
{
    (void)state;
    struct settings expected = {
        .nics = {{2, {"mlx5_0", "mlx5_1:2"}},
                 {1, {"Eth0"}},
                 BACKEND_VERBS,
                 .pkey = 0x8001,
                 .service_level = 3,
                 .traffic_class = 106,
                 .retry_count = 5,
                 .ack_timeout = 18,
                 .queue_pairs = 4,
                 .adaptive_routing = ADAPTIVE_ROUTING_OFF,
                 .platform = {"p5.48xlarge", "NCCL_A=1 NCCL_B=x,y", "/etc/my topology.xml",
                              12 * MICROSECOND, JOIN_NICS_NO}},
        .expected_nics = 8,
        .peers = {.allow = {.count = 2}, .ports = {7000, 7010}, .deadline = 120 * SECOND},
        .engine = {4, .spin = 50 * MICROSECOND, 2 * SECOND, 1500 * MILLISECOND, 1 << 20},
        .gpu = {GPU_MODE_STAGED, 8 << 20},
        .limits = {UINT64_C(3) << 29, 11, 12, 13, 4096, 15},
        .shares = {{2, {{"batch", 1}, {"serve", 1000}}},
                   {1, {{"1001", 5}}},
                   {1, {{"batch", 2500000000}}},
                   {1, {{"ann", 100000000}}},
                   {2, {{"serve", "ann"}, {"serve", "@ops"}}}},
        .job_variables = JOB_SETS_TRAFFIC_CLASS | JOB_SETS_NICS,
        .waits = {20 * SECOND, 300 * SECOND},
        .history = {2 << 20},
        .log = {LOG_DEBUG},
    };
    CPU_SET(2, &expected.engine.cores);
    CPU_SET(3, &expected.engine.cores);
    CPU_SET(1023, &expected.engine.cores);
    subnet_parse("10.1.0.0/16", &expected.nics.gid_subnet);
    socket_address_parse("[::]:7000", &expected.peers.listen);
    ip_parse("fd00::5", &expected.peers.advertise);
    subnet_parse("10.0.0.0/8", &expected.peers.allow.subnets[0]);
    subnet_parse("fd00::/8", &expected.peers.allow.subnets[1]);
    socket_address_parse("127.0.0.1:9483", &expected.metrics.listen);

    load(
        "[nics]\ninclude=mlx5_0,mlx5_1:2\nexclude=Eth0\nbackend=verbs\nexpected=8\n"
        "gid_subnet=10.1.0.0/16\npkey=0x8001\nservice_level=3\ntraffic_class=106\n"
        "retry_count=5\nack_timeout=18\nrelaxed_ordering=no\n"
        "queue_pairs=4\nadaptive_routing=no\nece=no\ndata_direct=no\nefa_direct=no\n"
        "[waits]\nwindow=20\nstall=5min\n[history]\nsize=2MiB\n"
        "[platform]\nproduct=p5.48xlarge\nvariables = NCCL_A=1 NCCL_B=x,y\nlatency=12us\n"
        "topology_file=/etc/my topology.xml\njoin_nics=no\n"
        "[peers]\nlisten=[::]:7000\nadvertise=fd00::5\nallow=10.0.0.0/8,fd00::/8\n"
        "ports=7000-7010\ndeadline=2min\n"
        "[engine]\nworkers=4\ncores=2 - 3, 1023\nspin=50us\nstay_awake=2s\nstall=1.5s\nchunk=1MiB\n"
        "[memory]\nmap_host=no\n[gpu]\nmode=staged\nstaging=8MiB\n"
        "[limits]\npinned_bytes=1.5GiB\nregistrations=11\nconnections=12\nfds=13\n"
        "message_size=4096\nstrangers=15\n"
        "[shares]\nclasses=batch:1,serve:1000\nusers=1001:5\n"
        "class_caps=batch:2.5Gbit\nuser_caps=ann:100Mbit\nmembers=serve:ann,serve:@ops\n"
        "[nics]\njob_variables=NCCL_IB_TC,NCCL_IB_HCA\n"
        "[metrics]\nlisten=127.0.0.1:9483\n[log]\nlevel=debug\n");
    assert_loaded_is(&expected);
    assert_string_equal(gpu_mode_name(loaded.gpu.mode), "staged");
    assert_string_equal(gpu_mode_name(GPU_MODE_OFF), "off");
    const struct key *variables = key_find("platform", "variables", &why);
    assert_false(value_assign(&loaded, variables, "NCCL_A=1 LD_PRELOAD=x.so", 1, &why));
    assert_false(value_assign(&loaded, variables, "NCCL_A = 1", 1, &why));
}

static void files_as_people_save_them(void **state)
{
    (void)state;
    static const char *const files[] = {
        "[engine]\r\nworkers = 4\r\nchunk = 1M\r\n",
        "[engine]\rworkers = 4\rchunk = 1M",
        "\ufeff[engine]\nworkers = 4\n\ufeff[engine]\nchunk = 1M\n",
        "[ENGINE]\nWorkers = 4\nCHUNK = 1mib\n",
        "  [ engine ]  \n\tworkers\t=\t4  \n\n      chunk=1 MB\n",
        "[engine]\nworkers = \"4\"\nchunk = ' 1Mi '\n",
        "[engine]\nworkers\u00a0=\u00a0\u201c4\u201d\nchunk = 1\u00a0M\n",
        "[engine] # why\nworkers = 4 ; why\nchunk = \"1M\"# it's why\n",
        "; caf\xe9\n[engine];why\nworkers = 4; why\n  # chunk = 2M\nchunk: 1024K\n",
        "engine.workers = 04\n[log]\nengine.chunk = 1048576\n",
        "[engine]\nworkers = 4\nchunk = 1M\nchunk = 1024KiB\n",
    };
    load("[engine]\nworkers=4\nchunk=1MiB\n");
    struct settings clean = loaded;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        load(files[i]);
        assert_loaded_is(&clean);
    }
}

static void utf16_in_either_order_with_or_without_a_mark(void **state)
{
    (void)state;
    static const char16_t text[] = u"\ufeff# caf\u00e9\r\n[engine]\r\nworkers = 4\r\n";
    size_t size = sizeof text - 2;
    char orders[2][sizeof text];
    memcpy(orders[0], text, size);
    swab(text, orders[1], (ssize_t)size);
    for (size_t i = 0; i < 4; i++) {
        size_t skipped = i & 2;
        loaded.engine.workers = 0;
        assert_true(load_bytes(orders[i & 1] + skipped, size - skipped));
        assert_int_equal(loaded.engine.workers, 4);
    }
    assert_false(load_bytes(orders[0], size - 1));
    assert_says("save it as UTF-8");
    assert_false(load_bytes("[log]\n\0level=debug", 18));
    assert_says("save it as UTF-8");
}

static void values_as_people_write_them(void **state)
{
    (void)state;
    static const char *const same[][3] = {
        {"limits.pinned_bytes", "4294967296", "4G"},
        {"limits.pinned-bytes", "4GiB", "4 gb"},
        {"memory.map_host", "no", "False"},
        {"memory.map_host", "no", "0"},
        {"memory.map_host", "yes", "ON"},
        {"peers.deadline", "200ms", "0.2"},
        {"peers.deadline", "1h", "3600 seconds"},
        {"peers.ports", "7000-7000", "7000"},
        {"peers.ports", "7000-7010", "7000 \u2013 7010"},
        {"peers.listen", "0.0.0.0:80", ":80"},
        {"metrics.listen", "127.0.0.1:80", "localhost:80"},
        {"metrics.listen", "off", "no"},
        {"engine.spin", "0ms", "0"},
        {"engine.spin", "0.05ms", "50 \u00b5s"},
        {"nics.include", "a,b", "a b,"},
        {"nics.include", "a,b", "\"a\", \"b\""},
        {"nics.include", "a,b", "['a', 'b']"},
        {"nics.include", "all", ""},
        {"shares.users", "ann:2,bo:3", "\"ann\" : 2  bo=3"},
        {"shares.user_caps", "ann:10Gbit,bo:1Gbit", "ann : 10 Gb/s bo=1000 Mbps"},
        {"shares.user_caps", "ann:500Mbit", "ann:0.5gbit/s"},
        {"shares.members", "a:bo,a:@c", "a : bo  'a' = @c"},
        {"nics.job_variables", "all", "nccl_ib_sl NCCL_IB_HCA, NCCL_IB_TC"},
        {"log.level", "warning", "WARN"},
    };
    char line[100];
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        snprintf(line, sizeof line, "%s = %s", same[i][0], same[i][1]);
        load(line);
        struct settings clean = loaded;
        snprintf(line, sizeof line, "%s = %s", same[i][0], same[i][2]);
        load(line);
        assert_loaded_is(&clean);
    }
}

static void unknown_keys_get_the_nearest_spelling(void **state)
{
    (void)state;
    assert_refused("[engine]\r\n\r\nwrokers = 4", 3,
                   "\"engine.wrokers\"; did you mean engine.workers?");
    assert_refused("[engin]\nworkers = 4", 2, "mean engine.workers?");
    assert_refused("[nics]\nworkers = 4", 2, "mean engine.workers?");
    assert_refused("[metric]\nlisten = off", 2, "mean metrics.listen?");
    assert_refused("[limits]\npinned = 4G", 2, "mean limits.pinned_bytes?");
    assert_refused("workers = 4", 1, "outside any [section]; did you mean engine.workers?");
}

static void bad_values_get_the_remedy(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"gpu.mode = stagde", "use auto or staged or off; did you mean staged?"},
        {"memory.map_host = ture", "did you mean true?"},
        {"memory.map_host =", "use yes or no"},
        {"engine.workers = 33", "from 0 to 32, or auto"},
        {"engine.workers = -1", "\"-1\""},
        {"engine.workers = 4294967300", "from 0 to 32"},
        {"engine.workers = \"4", "whole number"},
        {"engine.chunk = 1000", "multiple of 128"},
        {"engine.spin = 50", "with its unit"},
        {"peers.deadline = 199ms", "from 200ms to 1h"},
        {"peers.deadline = 1,5s", "\"1,5s\""},
        {"limits.fds = 4,096", "whole number"},
        {"limits.fds = 0", "from 1"},
        {"limits.message_size = 4.096", "a size"},
        {"limits.message_size = 2G", "to 1GiB"},
        {"limits.pinned_bytes = 16777217T", "to 1PiB"},
        {"limits.pinned_bytes = 99999999999999999999999P", "to 1PiB"},
        {"peers.listen = node1:7483", "numeric"},
        {"peers.listen = 10.0.0.1", "ADDRESS:PORT"},
        {"metrics.listen = 127.0.0.1:0", "from 1 to 65535, or off"},
        {"peers.advertise = 224.0.0.1", "unicast"},
        {"peers.allow = 10.0.0.0/8, 10.0.0.0/33", "\"10.0.0.0/33\""},
        {"peers.ports = 9-1", "FIRST-LAST"},
        {"nics.include = mlx5_*", "not patterns"},
        {"nics.include = ^mlx5_0", "not patterns"},
        {"nics.include = mlx5_0;mlx5_1", "commas"},
        {"shares.users = ann", "NAME:WEIGHT"},
        {"shares.user_caps = ann:10", "in Mbit or Gbit"},
        {"shares.user_caps = ann:10GB/s", "in Mbit or Gbit"},
        {"shares.user_caps = ann:10G", "in Mbit or Gbit"},
        {"shares.class_caps = batch:0Gbit", "from 1Mbit"},
        {"shares.members = serve:ann, bo", "CLASS:USER"},
        {"nics.job_variables = NCCL_IB_PKEY", "NCCL_IB_TC"},
        {"shares.users = ann:1001", "from 1 to 1000"},
        {"shares.users = ann:1, ann:2", "each name once"},
        {"log.level = \x1b[2J", "\"?[2J\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], 1, cases[i][1]);
}

static void unclear_files_are_refused(void **state)
{
    (void)state;
    assert_refused("[engine]\nworkers = 4\nworkers = 5", 3, "another value on line 2");
    assert_refused("[nics]\ninclude = a\ninclude = b", 3, "whole list on one line");
    assert_refused("[nics]\ninclude = a,\n  b\nnonsense = 1", 3, "key = value on one line");
    assert_refused("[engine\nworkers = 4", 1, "expected [section]");
    assert_refused("[engine] workers = 4", 1, "line of its own");
}

static void long_lines(void **state)
{
    (void)state;
    static char text[20000];
    int length = sprintf(text, "# %10000d\n[peers]\nallow =", 0);
    for (int i = 0; i < SETTINGS_LIST_MAX; i++)
        length += sprintf(text + length, " 10.%d.0.0/16,", i);
    load(text);
    assert_int_equal(loaded.peers.allow.count, SETTINGS_LIST_MAX);
    sprintf(text + length, "::1");
    assert_refused(text, 3, "at most 64");
    sprintf(text, "log.level = %10000s", "debug");
    assert_refused(text, 1, "longer than");
}

static void unreadable_files(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"/nonexistent/ferryd.conf", "cannot open /nonexistent/ferryd.conf"},
        {"/", "cannot read /: Is a directory"},
        {"/dev/zero", "over 1 MiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(settings_load(&loaded, &(struct settings_source){.path = cases[i][0]}, &why));
        assert_says(cases[i][1]);
    }
}

static void loopback_beats_the_file_and_overrides_beat_both(void **state)
{
    (void)state;
    load("nics.include=a,b\npeers.advertise=10.0.0.1\nmetrics.listen=0.0.0.0:9483\ngpu.mode=off");
    const char *overrides[] = {"gpu.mode=auto", " GPU.Mode = staged", "peers.listen=127.0.0.2:9"};
    struct settings_source source = {.path = path, .loopback = true, .overrides = overrides};
    assert_true(settings_load(&loaded, &source, &why));
    assert_int_equal(loaded.nics.backend, BACKEND_TCP);
    assert_int_equal(loaded.nics.include.count, 1);
    assert_string_equal(loaded.nics.include.names[0], "lo");
    assert_true(ip_is_unspecified(&loaded.peers.advertise));
    assert_address(&loaded.peers.listen, "127.0.0.1:0");
    assert_address(&loaded.metrics.listen, "127.0.0.1:9483");

    source.override_count = COUNT_OF(overrides);
    assert_true(settings_load(&loaded, &source, &why));
    assert_int_equal(loaded.gpu.mode, GPU_MODE_STAGED);
    assert_address(&loaded.peers.listen, "127.0.0.2:9");
}

static void failure_changes_nothing(void **state)
{
    (void)state;
    load("engine.workers=2");
    struct settings before = loaded;
    assert_refused("engine.workers=3\nlog.level=loud", 2, "log.level");
    write_file("", 0);
    static const char *const cases[][2] = {
        {"engine.workers", "-o engine.workers: expected SECTION.KEY=VALUE"},
        {"engine.worker=1", "did you mean engine.workers?"},
        {"engine.workers=x", "-o engine.workers=x: engine.workers cannot be \"x\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct settings_source source = {.path = path, .overrides = cases[i], .override_count = 1};
        assert_false(settings_load(&loaded, &source, &why));
        assert_says(cases[i][1]);
    }
    assert_loaded_is(&before);
}

static void reload_takes_only_what_can_change(void **state)
{
    (void)state;
#define CHANGEABLE                                                                 \
    "peers.allow=10.0.0.0/8\npeers.ports=1-2\npeers.deadline=5\nnics.expected=2\n" \
    "limits.fds=9\nshares.users=ann:2\nlog.level=debug\n"
    struct settings running;
    settings_set_defaults(&running);
    load(CHANGEABLE "engine.workers=2\nnics.include=a");
    assert_false(settings_apply_reload(&running, &loaded, &why));
    assert_string_equal(why.text, "nics.include, engine.workers");
    load(CHANGEABLE);
    assert_loaded_is(&running);
    assert_true(settings_apply_reload(&running, &loaded, &why));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults),
        cmocka_unit_test(every_key_reaches_its_field),
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(utf16_in_either_order_with_or_without_a_mark),
        cmocka_unit_test(values_as_people_write_them),
        cmocka_unit_test(unknown_keys_get_the_nearest_spelling),
        cmocka_unit_test(bad_values_get_the_remedy),
        cmocka_unit_test(unclear_files_are_refused),
        cmocka_unit_test(long_lines),
        cmocka_unit_test(unreadable_files),
        cmocka_unit_test(loopback_beats_the_file_and_overrides_beat_both),
        cmocka_unit_test(failure_changes_nothing),
        cmocka_unit_test(reload_takes_only_what_can_change),
    };
    int file = mkstemp(path);
    if (file < 0)
        return EXIT_FAILURE;
    close(file);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
