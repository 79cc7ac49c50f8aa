/* NCCL_IB_HCA: a list of NAME:PORT:RAIL:PLANE, in which any field but the first may be empty or
 * left out. A name is a prefix unless the list starts with =, and ^ before that turns the list into
 * one of NICs to leave out. Pure functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct hca_list {
    bool excludes, is_exact;
    const char *rest;
};

/* Numbers that were not given are -1. */
struct hca_entry {
    const char *name;
    size_t length;
    int port, rail, plane;
};

struct hca_list hca_list_open(const char *text);
bool hca_list_next(struct hca_list *list, struct hca_entry *entry);
/* Reads on to an entry that names this NIC, whose name may end in :PORT. */
bool hca_list_find(struct hca_list *list, const char *name, unsigned port, struct hca_entry *entry);
/* An empty list selects every NIC. */
bool hca_list_selects(const char *text, const char *name, unsigned port);
