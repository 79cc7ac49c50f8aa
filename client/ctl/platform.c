#include "client/ctl/platform.h"

#include <stdlib.h>

#include "common/job_defaults.h"

static bool is_set(const char *name)
{
    const char *value = getenv(name);
    return value && *value;
}

void platform_explain(const Ferry__Platform *platform,
                      void (*tell)(void *context, const char *line), void *context)
{
    if (!platform)
        return;
    if (*platform->name)
        tell(context, words("the platform is %s, since the product is \"%s\"", platform->name,
                            platform->product)
                          .text);
    if (platform->latency_us)
        tell(context, words("NCCL is told of a latency of %u us", platform->latency_us).text);
    for (size_t i = 0; i < platform->n_variables; i++) {
        const Ferry__JobDefault *variable = platform->variables[i];
        const char *own = platform_overrider(variable->name, is_set);
        struct words line =
            own ? words("your %s wins over %s=%s", own, variable->name, variable->value)
                : words("the plugin sets %s (%s) to %s", variable->name, variable->reason,
                        variable->value);
        tell(context, line.text);
    }
}
