/* What a job gets from its node's platform, with no setting of its own. */
#include <stdio.h>

#include "tests/rdma/traffic.h"

static struct net_properties_v12 start_job(void)
{
    struct net_properties_v12 properties;
    job_start();
    device_named("efa_0", &properties);
    return properties;
}

static void check_variable(const char *name, const char *value)
{
    assert_string_equal(getenv(name) ?: "unset", value);
}

static const char *topology(void)
{
    static char text[8192];
    FILE *file = fopen(getenv("NCCL_TOPO_FILE") ?: "", "re");
    CHECK(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0);
    return text;
}

static void on_p5(void)
{
    CHECK(start_job().latency_us == 75);
    check_variable("NCCL_BUFFSIZE", "8388608");
    check_variable("NCCL_NVLS_CHUNKSIZE", "524288");
    check_variable("NCCL_NETDEVS_POLICY", "unset");
    check_variable("NCCL_TOPO_FILE", "unset");
    /* The second node has its cards' functions the other way round. */
    CHECK_SAYS(getenv("NCCL_NET_FORCE_MERGE") ?: "", own_ferryd() == near
                                                         ? "efa_0,efa_1,efa_2,efa_3;efa_4,efa_5,"
                                                         : "efa_1,efa_0,efa_3,efa_2;efa_5,efa_4,");
}

static void p5_joins_four_nics_for_each_gpu_in_the_order_of_their_rails(void)
{
    emu_start("p5", NULL);
    START_DAEMONS();
    rank_run(near, on_p5);
    rank_run(far, on_p5);
}

static void on_p5en(void)
{
    CHECK(start_job().latency_us == 35);
    check_variable("NCCL_NETDEVS_POLICY", "max:1");
    check_variable("NCCL_NET_FORCE_MERGE", "efa_2,efa_3;efa_4,efa_5;efa_6,efa_7;efa_8,efa_9;"
                                           "efa_10,efa_11;efa_12,efa_13;efa_14,efa_15");
}

static void with_its_own_variables(void)
{
    setenv("NCCL_BUFFSIZE", "1048576", 1);
    setenv("NCCL_NET_MERGE_LEVEL", "LOC", 1);
    start_job();
    check_variable("NCCL_BUFFSIZE", "1048576");
    check_variable("NCCL_NET_FORCE_MERGE", "unset");
    check_variable("NCCL_P2P_NET_CHUNKSIZE", "524288");
}

static void p5en_joins_pairs_but_not_a_nic_that_is_down_and_a_jobs_own_variables_win(void)
{
    emu_start("p5en", "--set 0/efa_1,state=down");
    START_DAEMONS();
    rank_run(near, on_p5en);
    rank_run(near, with_its_own_variables);
}

#define LINK " link_speed=\"8 GT/s\" link_width=\"16\"/>\n"

static void on_p4d(void)
{
    start_job();
    check_variable("NCCL_NET_FORCE_MERGE", "unset");
    const char *second_socket = strstr(topology(), "numaid=\"1\"");
    CHECK(second_socket && !strstr(second_socket, "0000:20:"));
    CHECK_SAYS(second_socket,
               "link_width=\"16\">\n"
               "      <pci busid=\"0000:90:00.0\"" LINK "      <pci busid=\"0000:90:01.0\"" LINK
               "      <pci busid=\"0000:90:02.0\"" LINK "    </pci>\n");
}

static void p4d_gets_a_switch_for_each_nic_and_its_two_gpus(void)
{
    emu_start("p4d", NULL);
    START_DAEMONS();
    rank_run(near, on_p4d);
}

static void on_g5(void)
{
    start_job();
    CHECK_SAYS(topology(), "<cpu numaid=\"0\">\n    <pci busid=\"0000:00:01.0\"/>\n  </cpu>\n"
                           "  <cpu numaid=\"1\">\n    <pci busid=\"0000:00:00.0\"/>\n"
                           "    <pci busid=\"0000:00:02.0\"/>\n");
}

static void g5_gets_two_sockets(void)
{
    emu_start("[machine g5.48xlarge]\nvendor = Amazon EC2\n[bus 0]\nsocket = 0\n"
              "[nic efa_0]\nbus = 0\nlink = efa0\n[gpu 0]\nbus = 0\n[gpu 1]\nbus = 0\n",
              NULL);
    START_DAEMONS();
    rank_run(near, on_g5);
}

static void with_no_defaults(void)
{
    struct net_properties_v12 properties;
    job_start();
    device_named("mlx5_0", &properties);
    CHECK(properties.latency_us == 0);
    check_variable("NCCL_BUFFSIZE", "unset");
}

static void with_the_sites(void)
{
    struct net_properties_v12 properties;
    job_start();
    device_named("mlx5_0", &properties);
    CHECK(properties.latency_us == 12);
    check_variable("NCCL_BUFFSIZE", "4096");
    check_variable("NCCL_ALGO", "Ring,Tree");
    check_variable("NCCL_NET_FORCE_MERGE", "mlx5_0,mlx5_1");
    assert_string_equal(topology(), "<system version=\"1\"/>\r\n");
}

static void a_site_describes_a_platform_of_its_own(void)
{
    static char setting[128];
    emu_start(SWITCH("a") GPU(0, "a") NIC("mlx5_0", "a", "") NIC("mlx5_1", "a", ""), NULL);
    START_DAEMONS();
    rank_run(near, with_no_defaults);

    snprintf(setting, sizeof setting, "platform.topology_file=%s/site.xml", near->dir);
    ferryd_set(near, setting);
    ferryd_stop(near);
    ferryd_spawn(near);
    assert_int_equal(ferryd_await_exit(near), 1);
    CHECK_SAYS(ferryd_log(near), "site.xml: No such file");

    FILE *file = fopen(strchr(setting, '=') + 1, "we");
    CHECK(file &&
          fputs("\xef\xbb\xbf<?xml version=\"1.0\"?>\r\n<system version=\"1\"/>\r\n", file) &&
          fclose(file) == 0);
    ferryd_set(near, "platform.latency=12us");
    ferryd_set(near, "platform.variables=NCCL_BUFFSIZE=4096  NCCL_ALGO=Ring,Tree");
    ferryd_set(near, "platform.join_nics=yes");
    ferryd_start(near);
    rank_run(near, with_the_sites);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE_IF(p5_joins_four_nics_for_each_gpu_in_the_order_of_their_rails, needs_own_fabric),
        CASE_IF(p5en_joins_pairs_but_not_a_nic_that_is_down_and_a_jobs_own_variables_win,
                needs_own_fabric),
        CASE_IF(p4d_gets_a_switch_for_each_nic_and_its_two_gpus, needs_own_fabric),
        CASE_IF(g5_gets_two_sockets, needs_own_fabric),
        CASE_IF(a_site_describes_a_platform_of_its_own, needs_own_fabric),
    };
    (void)argc;
    return HARNESS_RUN(argv, NULL, cases);
}
