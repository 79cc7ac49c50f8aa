/* The shipped file, the manual and the man page must agree with the table of settings. */
#include <ctype.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/settings/file.h"
#include "daemon/settings/value.h"

static char text[1 << 16];

static void read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
}

/* The line that starts so, up to `end`. It lasts until the next call. */
static const char *entry(const char *start, const char *end)
{
    static char found[2000];
    const char *at = strstr(text, start), *stop = at ? strstr(at + strlen(start), end) : NULL;
    if (!stop)
        fail_msg("missing: %s", start);
    snprintf(found, sizeof found, "%.*s", (int)(stop - at), at);
    return found;
}

static void assert_describes(const char *description, const struct key *key, const char *reload)
{
    char range[64] = "";
    if (key->min && key->type != VALUE_LISTENER && key->type != VALUE_PORT_RANGE)
        snprintf(range, sizeof range, "%s to %s", key->min, key->max);
    bool agrees = strstr(description, range) && !strstr(description, reload) == !key->reloadable;
    for (const struct choice *choice = key->words; choice && choice->word; choice++)
        agrees = agrees && (choice->alias || strstr(description, choice->word));
    if (!agrees)
        fail_msg("disagrees with the table: %s", description);
}

static void shipped_file_lists_every_default(void **state)
{
    (void)state;
    read_text(SOURCE_ROOT "/config/ferryd.conf");
    for (char *at = text; (at = strstr(at, "\n#")); at++)
        if (isalpha((unsigned char)at[2]))
            at[1] = ' ';

    /* Starts from values that no default has, so that a missing key shows. */
    struct settings defaults, listed;
    struct reason why;
    settings_set_defaults(&defaults);
    memset(&listed, 0xff, sizeof listed);
    if (!settings_read_bytes(&listed, "ferryd.conf", text, strlen(text), &why))
        fail_msg("%s", why.text);
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++)
        if (!value_equal(&listed, &defaults, key))
            fail_msg("%s.%s is missing or not its default", key->section, key->name);
}

static void manual_agrees(void **state)
{
    (void)state;
    char start[100];
    read_text(SOURCE_ROOT "/docs/settings.md");
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++) {
        snprintf(start, sizeof start, "| `%s.%s` | `%s` |", key->section, key->name, key->preset);
        assert_describes(entry(start, "\n"), key, "| reload |");
    }
}

static void man_page_agrees(void **state)
{
    (void)state;
    char start[100];
    read_text(SOURCE_ROOT "/config/ferryd.conf.5");
    for (const struct key *key = settings_keys; key < settings_keys + KEY_COUNT; key++) {
        snprintf(start, sizeof start, ".BR %s.%s \" = %s\"\n", key->section, key->name,
                 key->preset);
        assert_describes(entry(start, "\n."), key, "Reloadable.");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shipped_file_lists_every_default),
        cmocka_unit_test(manual_agrees),
        cmocka_unit_test(man_page_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
