/* The lines of an export or an archive, as an editor or a shell may have saved them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/fs/text_file.h"

struct export_lines {
    struct text_reader source; /* the caller sets its fd */
    struct buffer chunk, saved;
    size_t taken;
    const char *line; /* the latest, with no line end */
    size_t length;
};

#define AUTO_EXPORT_LINES __attribute__((cleanup(export_lines_free)))
void export_lines_free(struct export_lines *lines);

/*
 * 1 with the next line that is not blank, 0 at the end, or -1. A line well over MAX_RECORD_SIZE
 * comes back unfinished. A byte-order mark is dropped where a file may start.
 */
int export_lines_next(struct export_lines *lines, bool may_start_file, struct error *err);
