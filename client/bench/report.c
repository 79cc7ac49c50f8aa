#include "client/bench/report.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/bench/cpu_time.h"
#include "client/bench/watchdog.h"

static const char *const mode_names[] = {
    [MODE_THREAD] = "one thread",
    [MODE_FORK] = "two processes",
    [MODE_CONNECT] = "two machines",
};

static void describe_in_json(json_object *json, const struct session *session)
{
    const struct plan *plan = &session->plan;
    json_put_text(json, "plugin", session->plugin.net.name);
    json_put_number(json, "abi", session->plugin.version);
    json_put_text(json, "device", session->device.name);
    json_put_text(json, "mode", mode_names[session->options->mode]);
    json_put_text(json, "memory", plan->private_memory ? "private" : "shared");
    json_put_bool(json, "check_all", plan->checks == CHECK_ALL);
    json_put_bool(json, "unchecked", plan->checks == CHECK_ONLY_LENGTHS);
    json_put_number(json, "window", plan->window);
    json_put_number(json, "connections", plan->connections);
    json_put_number(json, "idle_connections", plan->idle_connections);
    if (plan->idle_connections)
        json_put_real(json, "idle_setup_seconds", (double)session->idle_setup_ns / SECOND);
}

static void describe_in_text(const struct session *session)
{
    const struct plan *plan = &session->plan;
    printf("Plugin %s (ABI v%d), device %s, %s\n", session->plugin.net.name,
           session->plugin.version, session->device.name, mode_names[session->options->mode]);
    if (plan->tests & TEST_BANDWIDTH)
        printf("Bandwidth: %u in flight on %u connection%s\n", plan->window, plan->connections,
               plan->connections == 1 ? "" : "s");
    if (plan->idle_connections)
        printf("Idle connections: %u, set up in %.3f s\n", plan->idle_connections,
               (double)session->idle_setup_ns / SECOND);
}

void report_begin(struct report *report, const struct session *session)
{
    *report = (struct report){.session = session};
    if (!(session->sides & SIDE_FIRST))
        return;
    if (session->options->json) {
        report->json = json_object_new_object();
        describe_in_json(report->json, session);
    } else {
        report->table = true;
        describe_in_text(session);
    }
}

static double gb_per_second(size_t size, struct measurement bandwidth)
{
    return (double)size * (double)bandwidth.count / (double)bandwidth.elapsed_ns;
}

static json_object *add_size_row(json_object *json, const char *test, size_t size,
                                 struct measurement measured)
{
    json_object *row = json_append_object(json_put_array(json, test));
    json_put_number(row, "size", size);
    json_put_number(row, "messages", measured.count);
    json_put_cost(row, measured.elapsed_ns, measured.cpu);
    return row;
}

static void print_size(size_t size)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    unsigned unit = 0;
    for (; unit < 3 && size % 1024 == 0; unit++)
        size /= 1024;
    printf("%8zu %-3s", size, units[unit]);
}

static void print_row(struct report *report, size_t size, struct measurement latency,
                      struct measurement bandwidth)
{
    if (!report->printed_heading)
        printf("\n%12s%s%s\n", "size", latency.count ? "   median us      p99 us" : "",
               bandwidth.count ? "        GB/s  messages/s    CPU s/GB" : "");
    report->printed_heading = true;

    print_size(size);
    if (latency.count)
        printf("%12.2f%12.2f", (double)latency.median_ns / MICROSECOND,
               (double)latency.p99_ns / MICROSECOND);
    if (bandwidth.count) {
        double messages = (double)bandwidth.count;
        printf("%12.4f%12.0f%12.2f", gb_per_second(size, bandwidth),
               messages * SECOND / (double)bandwidth.elapsed_ns,
               (double)(bandwidth.cpu.own + bandwidth.cpu.watched) / messages / (double)size);
    }
    putchar('\n');
    fflush(stdout);
}

void report_size(struct report *report, size_t size, struct measurement latency,
                 struct measurement bandwidth)
{
    if (report->table && (latency.count || bandwidth.count))
        print_row(report, size, latency, bandwidth);
    if (report->json && latency.count) {
        json_object *row = add_size_row(
            report->json, report->is_of_puts ? "put_latency" : "latency", size, latency);
        json_put_real(row, "median_us", (double)latency.median_ns / MICROSECOND);
        json_put_real(row, "p99_us", (double)latency.p99_ns / MICROSECOND);
    }
    if (report->json && bandwidth.count)
        json_put_real(add_size_row(report->json, report->is_of_puts ? "put_bandwidth" : "bandwidth",
                                   size, bandwidth),
                      "gb_per_second", gb_per_second(size, bandwidth));
}

void report_begin_puts(struct report *report)
{
    report->is_of_puts = true;
    report->printed_heading = false;
    if (report->table)
        printf("\nPuts with a signal:");
}

static json_object *add_section(json_object *json, const char *test, struct measurement measured)
{
    json_object *section = json_object_new_object();
    json_object_object_add(json, test, section);
    json_put_cost(section, measured.elapsed_ns, measured.cpu);
    return section;
}

void report_registration(struct report *report, struct measurement registration)
{
    double each_ns = (double)registration.elapsed_ns / (double)registration.count;
    if (report->table)
        printf("\nRegistering and releasing a range inside a live registration: %.1f ns\n",
               each_ns);
    if (report->json)
        json_put_real(add_section(report->json, "registration", registration), "mean_ns", each_ns);
}

void report_idle(struct report *report, struct measurement idle)
{
    double percent_per_ns = 100 / (double)idle.elapsed_ns;
    if (report->json)
        add_section(report->json, "idle", idle);
    if (!report->table)
        return;
    printf("\nWhile idle: %.2f%% of a core", (double)idle.cpu.own * percent_per_ns);
    if (idle.cpu.watched || report->session->options->watch.count)
        printf(", and %.2f%% in the watched processes", (double)idle.cpu.watched * percent_per_ns);
    putchar('\n');
}

void report_end(struct report *report)
{
    double cpu_seconds = (double)cpu_now(&(struct cpu_watch){0}).own / SECOND;
    if (report->table)
        printf("\n%sThis process used %.2f CPU seconds.\n",
               report->printed_heading && report->session->plan.checks != CHECK_ONLY_LENGTHS
                   ? "All data checks passed. "
                   : "",
               cpu_seconds);
    if (report->json) {
        json_put_real(report->json, "cpu_seconds", cpu_seconds);
        json_print_indented(report->json);
    }
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write the results: %s", strerror(errno));
}
