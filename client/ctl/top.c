#include <curses.h>
#include <langinfo.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/ask.h"
#include "client/ctl/describe.h"
#include "client/ctl/history.h"
#include "client/ctl/table.h"
#include "common/clock.h"
#include "common/json.h"

enum {
    INTERVAL_MS = 1000,
    /* About what the other columns take. */
    NIC_COLUMNS = 58,
    JOB_COLUMNS = 64,
    SHORTEST_SPARKLINE = 8,
};

struct top {
    struct history history;
    struct answer answer;
    /* The terminal's, or 0 for no sparklines. */
    int width;
};

static bool sample(const struct invocation *call, struct top *top)
{
    answer_free(&top->answer);
    if (!ask_report(call, QUERY(.status = true, .nics = true, .jobs = true), &top->answer))
        return false;
    history_record(&top->history, top->answer.report);
    return true;
}

static struct words draw_history(const struct top *top, const struct series *series, int taken)
{
    int width = top->width - taken < SHORTEST_SPARKLINE ? SHORTEST_SPARKLINE : top->width - taken;
    return sparkline(series, top->width ? width : 0, strcmp(nl_langinfo(CODESET), "UTF-8") == 0);
}

/* Of a fixed width, so that columns hold still. */
static struct words rate_cell(double rate)
{
    return words("%9s", as_bit_rate(rate).text);
}

static struct table nic_table(const struct top *top)
{
    struct table table = {0};
    TABLE_ROW(&table, "NIC", "STATE", ">SEND", ">RECEIVE", ">LOAD", top->width ? "HISTORY" : "");
    for (size_t i = 0; i < top->answer.report->n_nics; i++) {
        const Ferry__Nic *nic = top->answer.report->nics[i];
        const struct series *series = history_find(&top->history, nic->name, 0);
        if (!series)
            continue;
        double percent = series->peaks[HISTORY_LENGTH - 1] / 1e4;
        TABLE_ROW(&table, nic->name, nic->up ? "up" : "DOWN", rate_cell(series->send_rate).text,
                  rate_cell(series->receive_rate).text,
                  nic->speed_mbps ? words("%.0f%%", percent / nic->speed_mbps).text : "-",
                  draw_history(top, series, NIC_COLUMNS).text);
    }
    return table;
}

struct job_row {
    const Ferry__Job *job;
    const struct series *series;
};

static int busiest_first(const void *left, const void *right)
{
    const struct series *a = ((const struct job_row *)left)->series;
    const struct series *b = ((const struct job_row *)right)->series;
    double difference = b->send_rate + b->receive_rate - a->send_rate - a->receive_rate;
    if (difference == 0)
        return (a->job > b->job) - (a->job < b->job);
    return difference > 0 ? 1 : -1;
}

static struct table job_table(const struct top *top)
{
    const Ferry__Report *report = top->answer.report;
    struct job_row *rows = must(calloc(report->n_jobs + 1, sizeof *rows));
    size_t count = 0;
    for (size_t i = 0; i < report->n_jobs; i++) {
        rows[count].job = report->jobs[i];
        rows[count].series = history_find(&top->history, "", report->jobs[i]->id);
        count += rows[count].series != NULL;
    }
    qsort(rows, count, sizeof *rows, busiest_first);

    struct table table = {0};
    TABLE_ROW(&table, ">PID", "USER", "PROCESS", ">SEND", ">RECEIVE", top->width ? "HISTORY" : "");
    for (const struct job_row *row = rows; row < rows + count; row++)
        TABLE_ROW(&table, as_number(row->job->pid).text,
                  words("%.12s", describe_user(row->job).text).text,
                  words("%.15s", row->job->process).text, rate_cell(row->series->send_rate).text,
                  rate_cell(row->series->receive_rate).text,
                  draw_history(top, row->series, JOB_COLUMNS).text);
    free(rows);
    return table;
}

/* Cut at the screen's edge: what wraps is cleared again. */
static void draw_line(attr_t style, const char *text)
{
    static bool full;
    int row = getcury(stdscr);
    full = row > 0 && full;
    if (full)
        return;
    char *plain = plain_copy(text);
    attrset(style);
    addstr(plain);
    if (getcury(stdscr) == row && style == A_REVERSE)
        hline(' ' | style, COLS);
    free(plain);
    full = move(row + 1, 0) == ERR;
    if (!full)
        clrtobot();
}

static void draw_row(size_t row, const char *line)
{
    draw_line(row ? A_NORMAL : A_REVERSE, line);
}

static void draw_report(const struct top *top)
{
    const Ferry__Status *status = top->answer.report->status;
    draw_line(A_BOLD, words("ferryd: %s, %s, up %s, %s, %s (q quits)", describe_health(status),
                            status->fabric, as_duration(status->uptime_ms * MILLISECOND).text,
                            as_count(status->jobs, "job").text,
                            as_count(status->connections, "connection").text)
                          .text);
    for (size_t i = 0; i < status->n_problems; i++)
        draw_line(A_BOLD, status->problems[i]);
    struct table tables[] = {nic_table(top), job_table(top)};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        draw_line(A_NORMAL, "");
        table_emit(&tables[i], draw_row);
    }
}

static void draw(struct top *top)
{
    erase();
    top->width = COLS;
    if (top->answer.report) {
        draw_report(top);
    } else {
        draw_line(A_BOLD, top->answer.cause.text);
        draw_line(A_NORMAL, "Waiting for the daemon to return (q quits)");
    }
    refresh();
}

static int watch(const struct invocation *call, struct top *top)
{
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return fail("cannot drive this terminal; check TERM, or use `ferryctl top | cat`");
    cbreak();
    noecho();
    curs_set(0);
    uint64_t next = clock_now_ms() + INTERVAL_MS;
    /* isatty ends it when the terminal has hung up, after which getch no longer waits. */
    for (int key = 0; key != 'q' && key != 'Q' && isatty(STDIN_FILENO); key = getch()) {
        uint64_t now = clock_now_ms();
        if (now >= next) {
            sample(call, top);
            next = now + INTERVAL_MS;
        }
        draw(top);
        timeout((int)(next - now));
    }
    endwin();
    delscreen(screen);
    return EXIT_SUCCESS;
}

static void print_json(const struct history *history)
{
    json_object *all = must(json_object_new_object());
    json_object *nics = json_put_array(all, "nics"), *jobs = json_put_array(all, "jobs");
    for (size_t i = 0; i < history->count; i++) {
        const struct series *series = &history->series[i];
        json_object *object = json_append_object(series->nic[0] ? nics : jobs);
        if (series->nic[0])
            json_put_text(object, "name", series->nic);
        else
            json_put_number(object, "id", (int64_t)series->job);
        json_put_number(object, "send_bits_per_second", (int64_t)series->send_rate);
        json_put_number(object, "receive_bits_per_second", (int64_t)series->receive_rate);
    }
    json_print(all);
}

static int print_one_interval(const struct invocation *call, struct top *top)
{
    clock_sleep_ms(INTERVAL_MS);
    if (!sample(call, top))
        return answer_fail(&top->answer);
    if (call->json) {
        print_json(&top->history);
    } else {
        struct table nics = nic_table(top), jobs = job_table(top);
        table_print(&nics);
        putchar('\n');
        table_print(&jobs);
    }
    return EXIT_SUCCESS;
}

int command_top(const struct invocation *call)
{
    struct top top = {0};
    if (!sample(call, &top))
        return answer_fail(&top.answer);
    bool live = !call->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    int status = live ? watch(call, &top) : print_one_interval(call, &top);
    answer_free(&top.answer);
    history_free(&top.history);
    return status;
}
