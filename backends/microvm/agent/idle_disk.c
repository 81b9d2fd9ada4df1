#include "backends/microvm/agent/idle_disk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/fs/fd.h"

enum {
    SECTORS_WRITTEN_COLUMN = 7
};

/* Each processor keeps a part of the counters to itself, until stat_refresh collects them. */
static bool has_unwritten_pages(int root)
{
    char counters[16384];
    return file_write_small(root, "proc/sys/vm/stat_refresh", "1") < 0 ||
           file_read_small(root, "proc/vmstat", counters, sizeof counters) < 0 ||
           !strstr(counters, "\nnr_dirty 0\n") || !strstr(counters, "\nnr_writeback 0\n");
}

int64_t idle_disk_write_count(int root, int file)
{
    struct stat status;
    char path[64], columns[512];
    if (has_unwritten_pages(root) || fstat(file, &status) < 0)
        return -1;
    snprintf(path, sizeof path, "sys/dev/block/%u:%u/stat", major(status.st_dev),
             minor(status.st_dev));
    if (file_read_small(root, path, columns, sizeof columns) < 0)
        return -1;
    int64_t count = -1;
    char *rest = columns;
    for (int column = 1; column <= SECTORS_WRITTEN_COLUMN; column++)
        count = strtoll(rest, &rest, 10);
    return count;
}
