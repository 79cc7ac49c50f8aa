#include <stdarg.h>
#include <stdio.h>

#include "client/ctl/cluster_steps.h"
#include "common/json.h"

enum {
    HOSTS_IN_A_ROW = 64
};

void show_progress(const struct cluster *cluster, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!cluster->call->json)
        complain("%s", text);
}

static char shade(const struct cluster *cluster, const struct host *host, size_t place)
{
    if (place >= host->rail_count)
        return host->report ? ' ' : 'X';
    const struct rail *rail = &host->rails[place];
    if (rail->is_blamed[TEST_REACH] || (!rail->bits_per_second && rail->example[TEST_SPEED]))
        return 'X';
    if (!rail->bits_per_second)
        return '?';
    double share = (double)rail->bits_per_second / (double)cluster->typical_bits_per_second;
    return (char)(share >= 0.9 ? '#' : share >= 0.7 ? '+' : share >= 0.4 ? '-' : '.');
}

static void print_heat_map(const struct cluster *cluster)
{
    for (size_t first = 0; first < cluster->count; first += HOSTS_IN_A_ROW) {
        const struct host *hosts = cluster->hosts + first;
        size_t count =
            cluster->count - first < HOSTS_IN_A_ROW ? cluster->count - first : HOSTS_IN_A_ROW;
        const struct host *widest = hosts;
        for (size_t i = 0; i < count; i++)
            widest = hosts[i].rail_count > widest->rail_count ? &hosts[i] : widest;
        say("%s to %s", hosts->name, hosts[count - 1].name);
        for (size_t place = 0; place < widest->rail_count; place++) {
            char row[2 * HOSTS_IN_A_ROW] = "", *at = row;
            for (size_t i = 0; i < count; i++) {
                if (i && i % 8 == 0)
                    *at++ = ' ';
                *at++ = shade(cluster, &hosts[i], place);
            }
            say("  %-10s %s", widest->rails[place].nic->name, row);
        }
    }
    say("Each NIC's best link, against the median: # 90%%  + 70%%  - 40%%  . less  X failed  ? not "
        "measured");
}

static struct words end_in_words(const struct finding *finding, unsigned end)
{
    const struct rail *rail = finding->rails[end];
    return words("%s%s%s", finding->hosts[end]->name, rail ? " " : "", rail ? rail->nic->name : "");
}

static void print_text(const struct cluster *cluster)
{
    struct words busy = {""};
    size_t busy_count = 0;
    if (cluster->typical_bits_per_second)
        print_heat_map(cluster);
    say("%zu of %s tested. The median link carries %s, and a round trip takes %s.",
        cluster->able_count, as_count(cluster->count, "node").text,
        cluster->typical_bits_per_second
            ? as_bit_rate((double)cluster->typical_bits_per_second).text
            : "-",
        cluster->typical_round_trip_ns ? as_duration(cluster->typical_round_trip_ns).text : "-");
    for (size_t i = 0; i < cluster->count; i++)
        if (cluster->hosts[i].was_busy && busy_count++ < 8)
            words_add(&busy, ", ", cluster->hosts[i].name);
    if (busy_count)
        say("Bandwidth was left out on %s, where jobs have traffic: %s%s",
            as_count(busy_count, "node").text, busy.text, busy_count > 8 ? " and more" : "");
    for (size_t i = 0; i < cluster->finding_count; i++) {
        const struct finding *finding = &cluster->findings[i];
        say("%-11s  %-4s  %s%s%s: %s", finding->kind, finding->blames,
            end_in_words(finding, 0).text, finding->hosts[1] ? " and " : "",
            finding->hosts[1] ? end_in_words(finding, 1).text : "", finding->text);
    }
    say("%s", as_count(cluster->finding_count, "finding").text);
}

static void put_host(json_object *object, const struct host *host)
{
    json_put_text(object, "host", host->name);
    json_put_bool(object, "answered", host->report != NULL);
    json_put_bool(object, "busy", host->was_busy);
    json_object *nics = json_put_array(object, "nics");
    for (const struct rail *rail = host->rails; rail && rail < host->rails + host->rail_count;
         rail++) {
        json_object *nic = json_append_object(nics);
        json_put_text(nic, "name", rail->nic->name);
        json_put_real(nic, "gbps", (double)rail->bits_per_second / 1e9);
        json_put_number(nic, "round_trip_ns", (int64_t)rail->round_trip_ns);
    }
}

static void put_finding(json_object *object, const struct finding *finding)
{
    json_put_text(object, "kind", finding->kind);
    json_put_text(object, "blames", finding->blames);
    for (unsigned end = 0; end < 2; end++) {
        json_put_text(object, end ? "other_host" : "host",
                      finding->hosts[end] ? finding->hosts[end]->name : "");
        json_put_text(object, end ? "other_nic" : "nic",
                      finding->rails[end] ? finding->rails[end]->nic->name : "");
    }
    json_put_text(object, "text", finding->text);
}

static void print_json(const struct cluster *cluster)
{
    json_object *all = must(json_object_new_object());
    json_put_bool(all, "ok", !cluster->finding_count);
    json_put_real(all, "median_gbps", (double)cluster->typical_bits_per_second / 1e9);
    json_put_number(all, "median_round_trip_ns", (int64_t)cluster->typical_round_trip_ns);
    json_put_number(all, "links_pinged", (int64_t)cluster->links[TEST_REACH].count);
    json_put_number(all, "links_measured", (int64_t)cluster->links[TEST_SPEED].count);
    json_object *findings = json_put_array(all, "findings"), *hosts = json_put_array(all, "hosts");
    for (size_t i = 0; i < cluster->finding_count; i++)
        put_finding(json_append_object(findings), &cluster->findings[i]);
    for (size_t i = 0; i < cluster->count; i++)
        put_host(json_append_object(hosts), &cluster->hosts[i]);
    json_print(all);
}

void show_results(const struct cluster *cluster)
{
    (cluster->call->json ? print_json : print_text)(cluster);
}
