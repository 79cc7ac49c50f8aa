/* check: tests every rail of a cluster, from any one node. */
#include "client/ctl/cluster_steps.h"

static bool run(struct cluster *cluster)
{
    show_progress(cluster, "asking %s", as_count(cluster->count, "node").text);
    if (!survey_hosts(cluster))
        return false;
    if (cluster->able_count < 2)
        return true;
    show_progress(cluster, "pinging between %zu nodes", cluster->able_count);
    if (!test_reach(cluster))
        return false;
    blame(cluster, TEST_REACH);
    if (!test_speed(cluster))
        return false;
    blame(cluster, TEST_SPEED);
    blame_latency(cluster);
    return true;
}

int command_check(const struct invocation *call)
{
    struct host_list list;
    struct cluster cluster = {.call = call};
    if (!host_list_read(&list, call->arguments[0]))
        return EXIT_USAGE;
    cluster.count = list.count;
    cluster.hosts = must(calloc(list.count, sizeof *cluster.hosts));
    cluster.able = must(calloc(list.count, sizeof(struct host *)));
    for (size_t i = 0; i < list.count; i++)
        cluster.hosts[i].name = list.names[i];
    bool finished = false;
    if (errands_open(&cluster.errands, call)) {
        finished = run(&cluster);
        errands_close(&cluster.errands);
    }
    if (finished)
        show_results(&cluster);
    int status = finished && !cluster.finding_count ? EXIT_SUCCESS : EXIT_FAILURE;
    cluster_free(&cluster);
    host_list_free(&list);
    return status;
}
