#include "client/ctl/ask.h"
#include "client/ctl/hosts.h"
#include "client/ctl/message_json.h"
#include "client/ctl/table.h"

static void print_rails(const Ferry__PingResult *result)
{
    struct table table = {0};
    TABLE_ROW(&table, "NIC", "REMOTE NIC", ">ROUND TRIP", "RESULT");
    for (size_t i = 0; i < result->n_rails; i++) {
        const Ferry__RailResult *rail = result->rails[i];
        TABLE_ROW(&table, rail->nic, or_dash(rail->remote_nic),
                  rail->ok ? as_duration(rail->round_trip_ns).text : "-",
                  rail->ok ? "ok" : words("FAILED: %s", rail->reason).text);
    }
    table_print(&table);
}

int command_ping(const struct invocation *call)
{
    char text[SOCKET_TEXT_SIZE];
    struct words why;
    enum lookup lookup = host_look_up(call->arguments[0], text, &why);
    if (lookup != LOOKUP_FOUND)
        return complain("%s", why.text), lookup == LOOKUP_MALFORMED ? EXIT_USAGE : EXIT_FAILURE;

    struct answer answer;
    if (!ask_ping(call, text, &answer))
        return answer_fail(&answer);
    const Ferry__PingResult *result = answer.reply->ping;
    if (call->json)
        json_print(json_from_message(&result->base));
    else
        print_rails(result);
    int status = result->n_rails ? EXIT_SUCCESS : fail("there is no rail to %s", text);
    for (size_t i = 0; i < result->n_rails; i++)
        if (!result->rails[i]->ok)
            status = EXIT_FAILURE;
    answer_free(&answer);
    return status;
}
