#include "runtime/kept/command_ids.h"

#include <fcntl.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"

#define IDS_FILE "commands"

enum {
    MAX_IDS_SIZE = 256 * 1024 * 1024
};

/* A line starts with its break too, so one that was cut short cannot spoil the next. */
void kept_ids_note(const struct kept_cell *cell, const char *id, bool is_used)
{
    if (cell->dir < 0)
        return;
    AUTO_FD int file = openat(cell->dir, IDS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "\n%c%s\n", is_used ? '+' : '-', id);
    fd_write_all(file, line.data, line.length);
}

void kept_ids_read(const struct kept_cell *cell, json_t *ids)
{
    AUTO_FD int file = cell->dir < 0 ? -1 : openat(cell->dir, IDS_FILE, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};
    if (file < 0 || fd_read_all(file, MAX_IDS_SIZE, &text) < 0)
        return;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        if (*line == '+')
            json_object_set_new(ids, line + 1, json_true());
        else if (*line == '-')
            json_object_del(ids, line + 1);
    }
}

void kept_ids_write(const struct kept_cell *cell, json_t *ids)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *id;
    const json_t *unused;
    if (cell->dir < 0 || json_object_size(ids) == 0)
        return;
    json_object_foreach (ids, id, unused)
        buffer_printf(&text, "+%s\n", id);
    publish_bytes(cell->dir, IDS_FILE, text.data, text.length,
                  (struct publish_options){IDS_FILE ".new", .sync_file = true});
}
