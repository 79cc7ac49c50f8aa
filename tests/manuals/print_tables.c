/* Prints the tables of settings, commands and options as JSON, for scripts/generate. */
#include "client/ctl/usage.h"
#include "common/json.h"
#include "daemon/settings/keys.h"

static const char *kind_of(enum value_type type)
{
    switch (type) {
    case VALUE_COUNT:
    case VALUE_SIZE:
    case VALUE_DURATION:
    case VALUE_SECONDS:
        return "quantity";
    case VALUE_SWITCH:
        return "switch";
    case VALUE_CHOICE:
        return "choice";
    case VALUE_WEIGHTS:
        return "weights";
    case VALUE_RATES:
        return "rates";
    default:
        return "other";
    }
}

static void describe_key(json_object *row, const struct key *key)
{
    json_put_text(row, "section", key->section);
    json_put_text(row, "name", key->name);
    json_put_text(row, "kind", kind_of(key->type));
    json_put_text(row, "default", key->preset);
    json_put_text(row, "min", key->min);
    json_put_text(row, "max", key->max);
    json_put_text(row, "meaning", key->meaning);
    json_put_bool(row, "reloadable", key->reloadable);
    json_object *words = json_put_array(row, "words");
    for (const struct choice *choice = key->words; choice && choice->word; choice++)
        if (!choice->alias)
            json_object_array_add(words, json_new_text(choice->word));
}

static void describe_option(json_object *row, const struct command_option *option)
{
    json_put_text(row, "name", option->name);
    json_put_text(row, "value", option->value);
    json_put_text(row, "summary", option->summary);
    json_put_text(row, "details", option->details);
    json_put_bool(row, "everywhere", option->bit & OPTIONS_EVERYWHERE);
}

static void describe_command(json_object *row, const struct command *command)
{
    static const char *const needs[] = {[EITHER_SOCKET] = "either socket",
                                        [ADMIN_ONLY] = "`admin.sock`",
                                        [NO_DAEMON] = "no daemon"};
    json_put_text(row, "name", command->name);
    json_put_text(row, "usage", command->usage);
    json_put_text(row, "summary", command->summary);
    json_put_text(row, "details", command->details);
    json_put_text(row, "needs", needs[command->needs]);
    json_object *options = json_put_array(row, "options");
    for (size_t i = 0; i < OPTION_COUNT; i++)
        if (command->options & command_options[i].bit)
            json_object_array_add(options, json_new_text(command_options[i].name));
}

int main(void)
{
    json_object *tables = json_object_new_object();
    for (size_t i = 0; i < KEY_COUNT; i++)
        describe_key(json_append_object(json_put_array(tables, "settings")), &settings_keys[i]);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        describe_option(json_append_object(json_put_array(tables, "options")), &command_options[i]);
    for (const struct command *command = commands; command->name; command++)
        describe_command(json_append_object(json_put_array(tables, "commands")), command);
    json_print(tables);
    return 0;
}
