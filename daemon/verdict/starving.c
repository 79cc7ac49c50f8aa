#include "daemon/verdict/starving.h"

#define SHARE_AT_LEAST 0.9

bool starving_explains(const struct process *process, double lost_us)
{
    return (double)process->view->starved_us >= SHARE_AT_LEAST * lost_us;
}

bool blame_starving(struct inquiry *inquiry, const struct process *process)
{
    const Ferry__View *view = process->view;
    Ferry__Process *culprit = named(inquiry, name_of(process), -1);
    return conclude(inquiry, "short_of_cpu", culprit,
                    "See what else runs there, and give ferryd cores of its own with engine.cores.",
                    "ferryd waits for a core for %.0f%% of the time, on the node of %s",
                    (double)view->starved_us / 10 / (double)(view->window_ms ?: 1),
                    in_words(inquiry, culprit));
}
