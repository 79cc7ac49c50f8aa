#include "tests/nic/fabric/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "tests/nic/fabric/completion.h"
#include "tests/nic/fabric/firmware.h"
#include "tests/nic/fabric/ports.h"
#include "tests/nic/fabric/report.h"

enum {
    ERRNO_MAX = 134,
    AUTO_FLID_BASE = 0x8000,
};

typedef bool parser(const char *text, uint64_t *value);

/* A number that is followed by `end` or by nothing. */
static bool read_number(const char **text, char end, uint64_t *value)
{
    char *after;
    *value = strtoull(*text, &after, 0);
    bool ok = isdigit(**text) && (!*after || *after == end);
    *text = after + (*after != '\0');
    return ok;
}

static bool number(const char *text, uint64_t *value)
{
    return read_number(&text, '\0', value);
}

static bool choose(const char *text, uint64_t *value, const char *const *words, size_t total)
{
    for (*value = 0; *value < total; ++*value)
        if (words[*value] && strcmp(text, words[*value]) == 0)
            return true;
    return false;
}

static bool on_or_off(const char *text, uint64_t *value)
{
    return choose(text, value, (const char *[]){"off", "on"}, 2);
}

static bool peermem(const char *text, uint64_t *value)
{
    return choose(text, value, (const char *[]){"off", "on", "legacy"}, 3);
}

static bool state(const char *text, uint64_t *value)
{
    return choose(text, value, (const char *[]){NULL, "down", "init", NULL, "active"}, 5);
}

static bool number_or_off(const char *text, uint64_t *value)
{
    return choose(text, value, (const char *[]){"off"}, 1) || number(text, value);
}

static bool span(const char *text, uint64_t *value)
{
    static const uint64_t units[] = {MICROSECOND, MILLISECOND, SECOND};
    char *unit;
    uint64_t index;
    double amount = strtod(text, &unit);
    *value = strcmp(text, "forever") == 0 ? NEVER : 0;
    if (*value || strcmp(text, "0") == 0)
        return true;
    if (!isdigit(*text) || amount > 1e9 ||
        !choose(unit, &index, (const char *[]){"us", "ms", "s"}, 3))
        return false;
    *value = (uint64_t)(amount * (double)units[index]);
    return true;
}

static bool until(const char *text, uint64_t *value)
{
    bool ok = span(text, value);
    *value = *value ? time_after(clock_now(), *value) : 0;
    return ok;
}

static bool speed(const char *text, uint64_t *value)
{
    uint8_t code;
    const char *name;
    return number(text, value) && speed_codes(*value, &code, &code, &name);
}

static bool mtu(const char *text, uint64_t *value)
{
    return number(text, value) && *value >= 256 && !(*value & (*value - 1));
}

static bool positive(const char *text, uint64_t *value)
{
    return number(text, value) && *value;
}

static bool gpus(const char *text, uint64_t *value)
{
    *value = 0;
    for (uint64_t ordinal; *text && strcmp(text, "none") != 0; *value |= UINT64_C(1) << ordinal)
        if (!read_number(&text, ',', &ordinal) || ordinal > 63)
            return false;
    return true;
}

struct setting {
    const char *name;
    size_t offset;
    parser *parse;
    uint64_t most;
    const char *start;
};

#define OF_PORT(field) offsetof(struct port, field)
static const struct setting port_settings[] = {
    {"state", OF_PORT(state), state, NEVER, "active"},
    {"speed", OF_PORT(gbps), speed, NEVER, "400"},
    {"mtu", OF_PORT(mtu), mtu, 4096, "4096"},
    {"network", OF_PORT(network), number, NEVER, "0"},
    {"subnet", OF_PORT(subnet), number, 150, "0"},
    {"lid", OF_PORT(lid), number, 0xbfff, "0"},
    {"flid", OF_PORT(flid), number, 0xbfff, "0"},
    {"grh_required", OF_PORT(grh_required), on_or_off, NEVER, "off"},
    {"lose", OF_PORT(lose_until), until, NEVER, "0"},
    {"lose_incoming", OF_PORT(lose_incoming_until), until, NEVER, "0"},
    {"hold", OF_PORT(hold_until), until, NEVER, "0"},
    {0},
};

#define OF_NIC(field) #field, offsetof(struct nic_settings, field)
static const struct setting nic_settings[] = {
    {OF_NIC(present), on_or_off, NEVER, "on"},
    {OF_NIC(command_delay), span, NEVER, "0"},
    {OF_NIC(arp_wait), span, NEVER, "1s"},
    {OF_NIC(max_qp), number, INT_MAX, "131072"},
    {OF_NIC(max_pd), number, INT_MAX, "8388608"},
    {OF_NIC(max_mr), number, INT_MAX, "8388608"},
    {OF_NIC(max_cqe), number, INT_MAX, "4194303"},
    {OF_NIC(max_qp_wr), number, INT_MAX, "32768"},
    {OF_NIC(max_srq_wr), number, INT_MAX, "32767"},
    {OF_NIC(max_inline), number, 4096, "828"},
    {OF_NIC(ece), number_or_off, UINT32_MAX, "0x30000002"},
    {OF_NIC(ece_vendor), number, UINT32_MAX, "0x15b3"},
    {OF_NIC(latency), span, NEVER, "0"},
    {OF_NIC(stray), span, NEVER, "0"},
    {OF_NIC(give_up), span, NEVER, "5s"},
    {OF_NIC(repeat), on_or_off, NEVER, "off"},
    {OF_NIC(shuffle), on_or_off, NEVER, "off"},
    {OF_NIC(flush_delay), span, NEVER, "0"},
    {OF_NIC(srq_prefetch), number, PREFETCH_MAX, "0"},
    {OF_NIC(dmabuf), on_or_off, NEVER, "on"},
    {OF_NIC(peermem), peermem, NEVER, "off"},
    {"refuse_gpus", offsetof(struct nic_settings, refused_gpus), gpus, NEVER, "none"},
    {OF_NIC(gpu_lag), span, NEVER, "0"},
    {OF_NIC(gpu_lines), on_or_off, NEVER, "off"},
    {OF_NIC(hollow), number_or_off, NEVER, "0"},
    {OF_NIC(hollow_rate), positive, NEVER, "50"},
    {0},
};

/* Where an EFA starts otherwise. */
static const char *const efa_settings[] = {
    "max_qp",  "256",     "max_pd",     "256", "max_mr",     "262144",
    "max_cqe", "1048576", "max_srq_wr", "0",   "max_inline", "32",
    "ece",     "off",     "shuffle",    "on",  NULL};

enum outcome {
    UNKNOWN,
    BAD_VALUE,
    APPLIED,
};

static enum outcome applied_if(bool ok)
{
    return ok ? APPLIED : BAD_VALUE;
}

static enum outcome set_from(const struct setting *table, void *base, const char *name,
                             const char *text)
{
    uint64_t value;
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    if (!table->name)
        return UNKNOWN;
    if (!table->parse(text, &value) || value > table->most)
        return BAD_VALUE;
    memcpy((char *)base + table->offset, &value, sizeof value);
    return APPLIED;
}

static const char *after_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool set_pkeys(struct port *port, const char *text)
{
    uint16_t pkeys[PKEY_SLOTS] = {0};
    for (uint64_t slot = 0, value; *text; pkeys[slot++] = value)
        if (slot == PKEY_SLOTS || !read_number(&text, ',', &value) || value > UINT16_MAX)
            return false;
    memcpy(port->pkeys, pkeys, sizeof pkeys);
    return true;
}

static uint64_t unique_lid(const struct port *port)
{
    return 1 + (uint64_t)(port->nic - fabric.nics) * PORTS_MAX + port->number;
}

static enum outcome set_port(struct port *port, const char *name, const char *text)
{
    const char *slot_text = after_prefix(name, "gid.");
    bool is_flid = strcmp(name, "flid") == 0;
    uint64_t slot;
    if (slot_text)
        return applied_if(number(slot_text, &slot) && slot < GID_SLOTS &&
                          port_set_gid(port, slot, text));
    if (strcmp(name, "pkeys") == 0)
        return applied_if(set_pkeys(port, text));
    enum outcome outcome = set_from(port_settings, port, name, text);
    if (is_flid && (strcmp(text, "auto") == 0 || strcmp(text, "none") == 0)) {
        port->flid = *text == 'a' ? AUTO_FLID_BASE + unique_lid(port) : 0;
        outcome = APPLIED;
    }
    if (outcome == APPLIED && (is_flid || strcmp(name, "subnet") == 0))
        port_reset_gids(port);
    return outcome;
}

static bool set_error(int *error, const char *text)
{
    for (int code = 0; code < ERRNO_MAX; code++) {
        if (strcmp(text, code ? strerrorname_np(code) ?: "" : "0") == 0) {
            *error = code;
            return *text;
        }
    }
    return false;
}

static enum outcome set_nic(struct nic *nic, const char *name, const char *text)
{
    struct nic_settings *set = &nic->set;
    const char *command = after_prefix(name, "fail.");
    uint64_t which, status;
    if (command && strcmp(command, "rtr") == 0)
        return applied_if(set_error(&set->rtr_error, text));
    if (command && choose(command, &which, command_names, FIRMWARE_COMMANDS))
        return applied_if(set_error(&set->errors[which], text));
    if (strcmp(name, "fail_request") == 0) {
        if (!read_number(&text, ':', &which) || !positive(text, &status) ||
            status > IBV_WC_GENERAL_ERR)
            return BAD_VALUE;
        set->requests_until_failure = which;
        set->failure = status;
        return APPLIED;
    }
    bool was_present = set->present;
    enum outcome outcome = set_from(nic_settings, set, name, text);
    if (was_present && !set->present)
        firmware_reset(nic);
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        context->doorbells->command_delay_ns = set->command_delay;
    return outcome;
}

static void break_cqs(struct nic *nic)
{
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        LIST_EACH (struct cq, cq, &context->objects[KIND_CQ], object.in_context)
            cq_break(cq);
}

static void break_srqs(struct nic *nic)
{
    LIST_EACH (struct context, context, &nic->contexts, in_nic)
        LIST_EACH (struct srq, srq, &context->objects[KIND_SRQ], object.in_context)
            srq_break(srq);
}

static enum outcome act(struct nic *nic, const char *name)
{
    static const char *const names[] = {"reset", "break_cqs", "break_srqs", "zero_counters"};
    static void (*const actions[])(struct nic *) = {firmware_reset, break_cqs, break_srqs,
                                                    report_zero};
    uint64_t which;
    if (!choose(name, &which, names, COUNT_OF(names)))
        return UNKNOWN;
    actions[which](nic);
    return APPLIED;
}

void settings_start(struct nic *nic)
{
    for (const struct setting *each = nic_settings; each->name; each++)
        set_from(each, &nic->set, each->name, each->start);
    for (const char *const *each = efa_settings; nic->efa_part && *each; each += 2)
        set_from(nic_settings, &nic->set, each[0], each[1]);
    EACH_PORT (port, nic) {
        for (const struct setting *each = port_settings; each->name; each++)
            set_from(each, port, each->name, each->start);
        port->lid = unique_lid(port);
        port->pkeys[0] = UINT16_MAX;
        port_reset_gids(port);
    }
}

bool settings_apply(struct nic *nic, const char *target, const char *setting, struct error *why)
{
    char name[64];
    const char *equals = strchrnul(setting, '=');
    snprintf(name, sizeof name, "%.*s", (int)(equals - setting), setting);
    enum outcome outcome = *equals ? set_nic(nic, name, equals + 1) : act(nic, name);
    bool of_port = *equals && outcome == UNKNOWN;
    EACH_PORT (port, nic) {
        struct port before = *port;
        if (!of_port || !target_has_port(target, port))
            continue;
        outcome = set_port(port, name, equals + 1);
        port_announce(port, &before);
    }
    return outcome == APPLIED ||
           failed(why, ERROR_SYSTEM,
                  outcome == UNKNOWN ? "%s: there is no such setting" : "%s: a bad value", setting);
}

bool settings_apply_all(const char *target, const char *settings, struct error *why)
{
    bool any = false;
    EACH_NIC (nic) {
        char words[1024], *rest = words;
        if (!target_has_nic(target, nic))
            continue;
        any = true;
        snprintf(words, sizeof words, "%s", settings);
        for (const char *word; (word = strsep(&rest, " "));)
            if (*word && !settings_apply(nic, target, word, why))
                return false;
    }
    return any || failed(why, ERROR_SYSTEM, "%s names no NIC", target);
}
