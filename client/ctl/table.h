/* Aligned columns of plain text. A table starts zeroed and is freed by printing it. */
#pragma once

#include <stddef.h>

struct table {
    char **cells;
    size_t columns, count;
};

/* The first row sets the number of columns. A cell of it that starts with '>' aligns its column to
 * the right. */
void table_add(struct table *table, const char *const *cells, size_t count);
#define TABLE_ROW(table, ...)                       \
    table_add(table, (const char *[]){__VA_ARGS__}, \
              sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

/* Gives each line, without its newline, to `emit`. */
void table_emit(struct table *table, void (*emit)(size_t row, const char *line));
void table_print(struct table *table);
