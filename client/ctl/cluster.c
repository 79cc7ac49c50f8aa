#include "client/ctl/cluster.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void add_finding(struct cluster *cluster, struct finding finding, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&finding.text, format, arguments) < 0)
        must(NULL);
    va_end(arguments);
    for (unsigned i = 0; i < 2; i++)
        finding.hosts[i] = finding.rails[i] ? finding.rails[i]->host : finding.hosts[i];
    cluster->findings =
        must(reallocarray(cluster->findings, cluster->finding_count + 1, sizeof finding));
    cluster->findings[cluster->finding_count++] = finding;
}

struct link *add_link(struct links *links, struct rail *one, struct rail *other)
{
    if (links->count == links->capacity)
        links->items = must(reallocarray(links->items, links->capacity = 2 * links->count + 64,
                                         sizeof *links->items));
    links->items[links->count] = (struct link){.ends = {one, other}};
    return &links->items[links->count++];
}

struct rail *rail_named(const struct host *host, const char *name)
{
    for (size_t i = 0; i < host->rail_count; i++)
        if (strcmp(host->rails[i].nic->name, name) == 0)
            return &host->rails[i];
    return NULL;
}

struct rail *partner_of(const struct rail *rail, const struct host *host)
{
    size_t place = (size_t)(rail - rail->host->rails);
    assert(host->rail_count);
    for (size_t step = 0; step < host->rail_count; step++) {
        struct rail *other = &host->rails[(place + step) % host->rail_count];
        if (subnet_contains(&other->subnet, &rail->subnet.address))
            return other;
    }
    return &host->rails[place % host->rail_count];
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

uint64_t median_of(uint64_t *numbers, size_t count)
{
    size_t zeroes = 0;
    qsort(numbers, count, sizeof *numbers, by_value);
    while (zeroes < count && !numbers[zeroes])
        zeroes++;
    return zeroes < count ? numbers[(zeroes + count) / 2] : 0;
}

void cluster_free(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->count; i++) {
        if (cluster->hosts[i].report)
            ferry__report__free_unpacked(cluster->hosts[i].report, NULL);
        free(cluster->hosts[i].rails);
    }
    for (struct links *links = cluster->links; links < cluster->links + TESTS; links++) {
        for (size_t i = 0; i < links->count; i++)
            free(links->items[i].failure);
        free(links->items);
    }
    for (size_t i = 0; i < cluster->finding_count; i++)
        free(cluster->findings[i].text);
    free(cluster->findings);
    free(cluster->hosts);
    free(cluster->able);
}
