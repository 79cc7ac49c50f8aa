#include "common/hca_list.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Reads ":NUMBER", and leaves `at` after it. */
static int next_field(const char **at)
{
    if (**at != ':')
        return -1;
    char *end;
    const char *text = *at + 1;
    double number = strtod(text, &end);
    *at = text + strcspn(text, ":,");
    return end != text && number >= 0 && number <= INT16_MAX ? (int)number : -1;
}

struct hca_list hca_list_open(const char *text)
{
    bool excludes = *text == '^', is_exact = text[excludes] == '=';
    return (struct hca_list){excludes, is_exact, text + excludes + is_exact};
}

bool hca_list_next(struct hca_list *list, struct hca_entry *entry)
{
    for (entry->length = 0; *list->rest && !entry->length; list->rest += *list->rest == ',') {
        entry->name = list->rest + strspn(list->rest, " ");
        entry->length = strcspn(entry->name, ":, ");
        list->rest = entry->name + entry->length;
        entry->port = next_field(&list->rest);
        entry->rail = next_field(&list->rest);
        entry->plane = next_field(&list->rest);
        list->rest += strcspn(list->rest, ",");
    }
    return entry->length;
}

bool hca_list_find(struct hca_list *list, const char *name, unsigned port, struct hca_entry *entry)
{
    while (hca_list_next(list, entry))
        if (strncmp(entry->name, name, entry->length) == 0 &&
            (!list->is_exact || entry->length == strcspn(name, ":")) &&
            (entry->port < 0 || (unsigned)entry->port == port))
            return true;
    return false;
}

bool hca_list_selects(const char *text, const char *name, unsigned port)
{
    struct hca_list list = hca_list_open(text);
    struct hca_entry entry;
    return !*list.rest || hca_list_find(&list, name, port, &entry) != list.excludes;
}
