#include "client/nccl/protocols.h"

#include <string.h>
#include <strings.h>

static bool lists(const char *list, size_t length, const char *name)
{
    for (const char *end = list + length; list < end;) {
        list += strspn(list, " ,");
        size_t word = strcspn(list, " ,;");
        if (list < end && word == strlen(name) && strncasecmp(list, name, word) == 0)
            return true;
        list += word + 1;
    }
    return false;
}

/* The setting is a list, or "^" and a list to exclude, and then perhaps ";COLLECTIVE:" and more. */
static enum write_order most_demanding(const char *setting, bool gpu_direct)
{
    enum write_order by_default = gpu_direct ? ORDER_LL128 : ORDER_LL;
    /* With only collectives named, the others keep their defaults. */
    enum write_order most =
        !*setting || setting[strcspn(setting, ":;")] == ':' ? by_default : ORDER_SIMPLE;
    for (const char *part = setting; *part; part += *part == ';') {
        if (part[strcspn(part, ":;")] == ':')
            part += strcspn(part, ":") + 1;
        bool excludes = *part == '^';
        part += excludes;
        size_t length = strcspn(part, ";");
        /* With any setting, NCCL takes LL128 wherever it is not excluded, on any topology. */
        enum write_order order = lists(part, length, "LL128") != excludes ? ORDER_LL128
                                 : lists(part, length, "LL") != excludes  ? ORDER_LL
                                                                          : ORDER_SIMPLE;
        most = order > most ? order : most;
        part += length;
    }
    return most;
}

struct protocol_choice choose_protocols(const char *setting, enum write_order weakest_path,
                                        bool gpu_direct)
{
    enum write_order order = most_demanding(setting, gpu_direct);
    /* The job's own setting stands, and if it is unsafe, connecting fails with the reason. */
    if (order <= weakest_path || *setting)
        return (struct protocol_choice){order, NULL};
    return (struct protocol_choice){weakest_path, weakest_path == ORDER_LL ? "NCCL_PROTO=^LL128"
                                                                           : "NCCL_PROTO=Simple"};
}
