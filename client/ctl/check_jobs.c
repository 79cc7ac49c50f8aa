/* doctor: the jobs that are running. */
#include "client/ctl/doctor.h"
#include "client/ctl/verdicts.h"

void check_jobs(struct doctor *doctor)
{
    const Ferry__Report *daemon = doctor->node.daemon.report;
    struct answer jobs;
    struct verdicts all = {0};
    if (!daemon || !daemon->status->jobs)
        return;
    if (daemon->status->connections_recovering)
        find(doctor, LEVEL_WARNING, "`ferryctl events` names the peer, the NIC and the first cause",
             "%s recovering from a fault",
             as_count(daemon->status->connections_recovering, "connection").text);
    if (ask_report(doctor->call, QUERY(.jobs = true), &jobs))
        verdicts_ask(&all, doctor->call, jobs.report->jobs, jobs.report->n_jobs);
    for (size_t i = 0; i < all.findings; i++)
        find(doctor, LEVEL_WARNING,
             *all.items[i]->next_step ? all.items[i]->next_step : "see `ferryctl why`", "%s: %s",
             verdict_jobs(all.items[i]).text, all.items[i]->summary);
    if (all.count && !all.findings)
        pass(doctor, "nothing holds up the running jobs");
    verdicts_free(&all);
    answer_free(&jobs);
}
