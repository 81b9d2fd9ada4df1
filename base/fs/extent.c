#include "base/fs/extent.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    PAGE_BYTES = 4096
};

struct file_extent extent_find(int fd, off_t from, off_t size)
{
    off_t start = from < size ? lseek(fd, from, SEEK_DATA) : size;
    if (start < 0 && errno != ENXIO)
        return (struct file_extent){from, size};
    if (start < 0 || start >= size)
        return (struct file_extent){size, size};
    off_t end = lseek(fd, start, SEEK_HOLE);
    /* A writer may have punched the data out since, or cut the file short. */
    if (end <= start)
        end = start + MIN(size - start, PAGE_BYTES);
    return (struct file_extent){start, MIN(end, size)};
}
