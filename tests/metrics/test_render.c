#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/admin/metrics.h"
#include "tests/metrics/sample.h"

#include <cmocka.h>

static unsigned occurrences(const Ferry__Report *report, const char *part)
{
    char *text = metrics_render(report);
    unsigned count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++)
        count++;
    free(text);
    return count;
}

static void assert_lines(const Ferry__Report *report, const char *lines)
{
    char whole[1000];
    snprintf(whole, sizeof whole, "\n%s\n", lines);
    if (occurrences(report, whole) != 1)
        fail_msg("not there once: %s", lines);
}

static void numbers_are_exact_and_in_base_units(void **state)
{
    (void)state;
    Ferry__Report report = sample_report();
    assert_lines(&report, "# TYPE ferry_healthy gauge\nferry_healthy 1");
    assert_lines(&report, "# TYPE ferry_cache_hits_total counter\nferry_cache_hits_total 99");
    assert_lines(&report, "ferry_uptime_seconds 61");
    assert_lines(&report, "ferry_nics_found 3");
    assert_lines(&report, "ferry_received_messages_total 40");
    assert_lines(&report, "ferry_registration_ways_total{way=\"gpu_staged\"} 4");
    assert_lines(&report, "ferry_worker_bytes_total{worker=\"1\"} 9");
    assert_lines(&report, "ferry_nic_speed_bytes_per_second{nic=\"mlx5_0:1\"} 50000000000");
    assert_lines(&report, "ferry_nic_sent_bytes_total{nic=\"mlx5_0:1\"} 18446744073709551615");
    assert_lines(&report, "ferry_job_pinned_bytes{job_id=\"7\"} 4096");
    assert_lines(&report, "ferry_job_received_bytes_total{job_id=\"7\"} 20");
}

static void the_histogram_is_cumulative(void **state)
{
    (void)state;
    Ferry__Report report = sample_report();
    assert_lines(&report, "ferry_send_latency_seconds_bucket{le=\"2.5e-06\"} 1\n"
                          "ferry_send_latency_seconds_bucket{le=\"0.001\"} 3\n"
                          "ferry_send_latency_seconds_bucket{le=\"+Inf\"} 7\n"
                          "ferry_send_latency_seconds_sum 1.500000001\n"
                          "ferry_send_latency_seconds_count 7");
}

static void a_process_name_stays_plain_text(void **state)
{
    (void)state;
    Ferry__Report report = sample_report();
    assert_lines(&report, "ferry_job_info{job_id=\"7\",user=\"ann\",process=\"a\\\"b\\\\c?d?[2J?\","
                          "container_id=\"\",slurm_job=\"42\"} 1");
}

static void jobs_and_labels_are_bounded(void **state)
{
    (void)state;
    enum {
        JOBS = 3 * METRICS_JOBS_MAX
    };
    static Ferry__Job jobs[JOBS], *listed[JOBS];
    /* The cut falls inside a character. */
    char name[200];
    snprintf(name, sizeof name, "%0*d\u20acmore", METRICS_LABEL_MAX - 1, 1);
    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = (Ferry__Job)FERRY__JOB__INIT;
        jobs[i].id = i;
        jobs[i].state = (char *)(i % 2 ? "running" : "ended");
        jobs[i].process = name;
        listed[i] = &jobs[i];
    }
    Ferry__Report report = sample_report();
    report.n_jobs = JOBS;
    report.jobs = listed;
    assert_int_equal(occurrences(&report, "\nferry_job_sent_bytes_total{"), METRICS_JOBS_MAX);
    assert_int_equal(occurrences(&report, "01?\","), METRICS_JOBS_MAX);
    assert_int_equal(occurrences(&report, "job_id=\"2\""), 0);
}

static void missing_sections_give_no_samples(void **state)
{
    (void)state;
    Ferry__Report report = FERRY__REPORT__INIT;
    assert_int_equal(occurrences(&report, "\nferry_"), 0);
    report.stats = &(Ferry__Stats)FERRY__STATS__INIT;
    assert_lines(&report, "ferry_sent_bytes_total 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_exact_and_in_base_units),
        cmocka_unit_test(the_histogram_is_cumulative),
        cmocka_unit_test(a_process_name_stays_plain_text),
        cmocka_unit_test(jobs_and_labels_are_bounded),
        cmocka_unit_test(missing_sections_give_no_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
