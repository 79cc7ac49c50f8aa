#include "client/ctl/table.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "client/ctl/output.h"

void table_add(struct table *table, const char *const *cells, size_t count)
{
    if (!table->columns)
        table->columns = count;
    table->cells = must(reallocarray(table->cells, table->count + table->columns, sizeof(char *)));
    for (size_t i = 0; i < table->columns; i++)
        table->cells[table->count++] = plain_copy(i < count ? cells[i] : "");
}

/* Terminal columns; where the locale cannot tell, one for each UTF-8 character. */
static int width_of(const char *text)
{
    size_t size = strlen(text) + 1;
    wchar_t *wide = must(calloc(size, sizeof *wide));
    int width = mbstowcs(wide, text, size) == (size_t)-1 ? -1 : wcswidth(wide, size);
    free(wide);
    if (width < 0)
        for (width = 0; *text; text++)
            width += (*text & 0xc0) != 0x80;
    return width;
}

static bool aligns_right(const struct table *table, size_t at)
{
    return table->cells[at % table->columns][0] == '>';
}

static const char *cell_text(const struct table *table, size_t at)
{
    return table->cells[at] + (at < table->columns && aligns_right(table, at));
}

static char *format_row(const struct table *table, size_t row, const int *widths)
{
    char *line = NULL;
    size_t length = 0;
    FILE *stream = must(open_memstream(&line, &length));
    for (size_t column = 0; column < table->columns; column++) {
        size_t at = row * table->columns + column;
        int padding = widths[column] - width_of(cell_text(table, at));
        int before = aligns_right(table, at) ? padding : 0;
        fprintf(stream, "%*s%s%*s  ", before, "", cell_text(table, at), padding - before, "");
    }
    fclose(stream);
    while (length && line[length - 1] == ' ')
        line[--length] = '\0';
    return must(line);
}

void table_emit(struct table *table, void (*emit)(size_t row, const char *line))
{
    if (!table->columns)
        return;
    int *widths = must(calloc(table->columns, sizeof *widths));
    for (size_t at = 0; at < table->count; at++) {
        int width = width_of(cell_text(table, at));
        if (width > widths[at % table->columns])
            widths[at % table->columns] = width;
    }
    for (size_t row = 0; row < table->count / table->columns; row++) {
        char *line = format_row(table, row, widths);
        emit(row, line);
        free(line);
    }
    for (size_t at = 0; at < table->count; at++)
        free(table->cells[at]);
    free(table->cells);
    free(widths);
    *table = (struct table){0};
}

static void print_line(size_t row, const char *line)
{
    (void)row;
    puts(line);
}

void table_print(struct table *table)
{
    table_emit(table, print_line);
}
