#include "common/topology/topo_file.h"

#include <errno.h>
#include <expat.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FILE_SIZE_MAX = 1 << 20,
    DEPTH_MAX = 32,
    NODES_MAX = 4096,
};

struct reader {
    struct topo_file *file;
    XML_Parser parser;
    unsigned depth;
    /* The <pci> that is open, or -1; and the <cpu>'s number. */
    int current, numa_node;
    bool in_cpu;
    size_t system_at;
    const char *fault;
};

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    return NULL;
}

/* These return what is wrong with the element, or NULL. */
static const char *take_system(struct reader *reader, const char *name, const char **attributes)
{
    const char *version = attribute(attributes, "version");
    reader->system_at = (size_t)XML_GetCurrentByteIndex(reader->parser);
    if (strcmp(name, "system") != 0)
        return "the outermost element must be <system>";
    return version && strcmp(version, "1") == 0 ? NULL : "NCCL needs <system version=\"1\">";
}

static const char *take_cpu(struct reader *reader, const char **attributes)
{
    const char *number = attribute(attributes, "numaid");
    char *end = NULL;
    reader->in_cpu = true;
    reader->numa_node = number ? (int)strtol(number, &end, 0) : 0;
    return number && *number && !*end ? NULL : "a <cpu> needs a number as its numaid";
}

static const char *take_pci(struct reader *reader, const char **attributes)
{
    struct topo_file *file = reader->file;
    const char *address = attribute(attributes, "busid");
    if (!address || !pci_is_address(address, strlen(address)))
        return "a <pci> needs a busid such as 0000:3b:00.0";
    if (!reader->in_cpu)
        return "a <pci> must be inside a <cpu>";
    if (file->count == NODES_MAX)
        return "there are over 4096 <pci> elements";
    struct topo_node *node = &file->nodes[file->count];
    *node = (struct topo_node){.parent = reader->current, .numa_node = reader->numa_node};
    memcpy(node->address, address, strlen(address));
    reader->current = (int)file->count++;
    return NULL;
}

static void begin_element(void *context, const char *name, const char **attributes)
{
    struct reader *reader = context;
    struct topo_node *node = reader->current < 0 ? NULL : &reader->file->nodes[reader->current];
    const char *target = attribute(attributes, "target");
    if (!reader->depth++)
        reader->fault = take_system(reader, name, attributes);
    else if (reader->depth > DEPTH_MAX)
        reader->fault = "elements are nested over 32 deep";
    else if (strcmp(name, "cpu") == 0)
        reader->fault = take_cpu(reader, attributes);
    else if (strcmp(name, "pci") == 0)
        reader->fault = take_pci(reader, attributes);
    else if (node && strcmp(name, "c2c") == 0)
        node->has_c2c = true;
    else if (node && target && strcmp(name, "pcilink") == 0 &&
             reader->file->links.count < NODES_MAX)
        switch_links_add(&reader->file->links, node->address, target);
    if (reader->fault)
        XML_StopParser(reader->parser, false);
}

static void end_element(void *context, const char *name)
{
    struct reader *reader = context;
    reader->depth--;
    reader->in_cpu &= strcmp(name, "cpu") != 0;
    if (!reader->fault && strcmp(name, "pci") == 0)
        reader->current = reader->file->nodes[reader->current].parent;
}

static void find_quirk(struct topo_file *file, const char *path, const char *text)
{
    const char *tab = strstr(text, "\n\t");
    unsigned line = 2;
    for (const char *at = text; tab && at < tab; at++)
        line += *at == '\n';
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0 || strncmp(text, "<?xml", 5) == 0)
        error_set(&file->quirk, ERROR_SETTINGS,
                  "%s:1: NCCL cannot read a byte order mark or <?xml ...?>", path);
    else if (tab)
        error_set(&file->quirk, ERROR_SETTINGS,
                  "%s:%u: NCCL cannot read a line that is indented with a tab", path, line);
}

/* Leaves in `text` what NCCL can read. */
static bool parse(struct topo_file *file, const char *path, char *text, size_t size,
                  struct error *why)
{
    struct reader reader = {file, XML_ParserCreate(NULL), .current = -1};
    if (!reader.parser)
        return out_of_memory(why);
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, begin_element, end_element);
    bool parsed = XML_Parse(reader.parser, text, (int)size, true) == XML_STATUS_OK;
    if (!parsed)
        error_set(why, ERROR_SETTINGS, "%s:%lu:%lu: %s", path,
                  XML_GetCurrentLineNumber(reader.parser),
                  XML_GetCurrentColumnNumber(reader.parser) + 1,
                  reader.fault ?: XML_ErrorString(XML_GetErrorCode(reader.parser)));
    XML_ParserFree(reader.parser);
    find_quirk(file, path, text);
    memmove(text, text + reader.system_at, size + 1 - reader.system_at);
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    return parsed;
}

bool topo_file_read(struct topo_file *file, const char *path, struct error *why)
{
    *file = (struct topo_file){.nodes = calloc(NODES_MAX, sizeof *file->nodes),
                               .for_nccl = calloc(FILE_SIZE_MAX + 2, 1)};
    if (!file->nodes || !file->for_nccl)
        return out_of_memory(why);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t size = fd < 0 ? -1 : read(fd, file->for_nccl, FILE_SIZE_MAX + 1);
    const char *fault = size < 0                                 ? strerror(errno)
                        : size > FILE_SIZE_MAX                   ? "it is over 1 MiB"
                        : strlen(file->for_nccl) != (size_t)size ? "it is not text in UTF-8"
                                                                 : NULL;
    if (fd >= 0)
        close(fd);
    return fault ? failed(why, ERROR_SETTINGS, "%s: %s", path, fault)
                 : parse(file, path, file->for_nccl, (size_t)size, why);
}

void topo_file_free(struct topo_file *file)
{
    free(file->nodes);
    free(file->links.pairs);
    free(file->for_nccl);
    *file = (struct topo_file){0};
}
