/* config and reload. */
#include "client/ctl/ask.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"

static bool ask_settings(const struct invocation *call, struct answer *answer)
{
    if (!ask_report(call, QUERY(.status = true, .settings = true), answer))
        return false;
    answer->cause =
        answer->own_jobs_only
            ? words("the settings need admin.sock, which is for root and ferryd's group")
            : words("ferryd %s is too old for this; restart it, which jobs survive",
                    answer->report->status->version);
    answer->remedy = (struct words){""};
    return answer->report->n_settings;
}

static void print_pending(const Ferry__Report *report)
{
    for (size_t i = 0; i < report->n_settings; i++)
        if (report->settings[i]->needs_restart)
            say("%s = %s waits for a restart", report->settings[i]->name,
                report->settings[i]->next_value);
}

static void print_config(const Ferry__Report *report)
{
    struct table table = {0};
    TABLE_ROW(&table, "SETTING", "FROM", "VALUE");
    for (size_t i = 0; i < report->n_settings; i++)
        TABLE_ROW(&table, report->settings[i]->name, report->settings[i]->origin,
                  report->settings[i]->value);
    table_print(&table);
    print_pending(report);
    if (*report->status->reload_error)
        say("the last reload failed: %s", report->status->reload_error);
}

int command_config(const struct invocation *call)
{
    struct answer answer;
    if (!ask_settings(call, &answer))
        return answer_fail(&answer);
    if (call->json) {
        json_object *all = json_from_field(&answer.report->base, "settings");
        json_put_text(all, "reload_error", answer.report->status->reload_error);
        json_print(all);
    } else {
        print_config(answer.report);
    }
    answer_free(&answer);
    return EXIT_SUCCESS;
}

static bool has_changed(const Ferry__Report *before, const Ferry__Report *after, size_t i)
{
    return i >= before->n_settings || before->settings[i]->digest != after->settings[i]->digest;
}

static void print_reload_json(const Ferry__Report *before, const Ferry__Report *after)
{
    json_object *all = json_from_field(&after->status->base, "restart_needed");
    json_object *changed = json_put_array(all, "changed");
    for (size_t i = 0; i < after->n_settings; i++)
        if (has_changed(before, after, i))
            json_object_array_add(changed, json_new_text(after->settings[i]->name));
    json_put_bool(all, "ok", !*after->status->reload_error);
    json_put_text(all, "reload_error", after->status->reload_error);
    json_print(all);
}

static void print_reload(const Ferry__Report *before, const Ferry__Report *after)
{
    unsigned changed = 0;
    for (size_t i = 0; i < after->n_settings; i++) {
        if (has_changed(before, after, i)) {
            say("%s is now %s", after->settings[i]->name, after->settings[i]->value);
            changed++;
        }
    }
    print_pending(after);
    say("Reloaded: %s changed.", as_count(changed, "setting").text);
}

int command_reload(const struct invocation *call)
{
    struct answer before, after;
    if (!ask_settings(call, &before))
        return answer_fail(&before);
    if (!ask_reload(call, &after)) {
        answer_free(&before);
        return answer_fail(&after);
    }
    const char *error = after.report->status->reload_error;
    int result = *error ? fail("keeping the old settings: %s", error) : EXIT_SUCCESS;
    if (call->json)
        print_reload_json(before.report, after.report);
    else if (!*error)
        print_reload(before.report, after.report);
    answer_free(&before);
    answer_free(&after);
    return result;
}
