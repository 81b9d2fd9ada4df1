#include "programs/executor/strays.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"

static int strays[MAX_STRAY_PIPES];
static size_t count;

static void drop(size_t index)
{
    close(strays[index]);
    memmove(&strays[index], &strays[index + 1], (--count - index) * sizeof *strays);
}

void strays_adopt(int *pipe)
{
    if (*pipe < 0)
        return;
    if (count == MAX_STRAY_PIPES)
        drop(0);
    strays[count++] = fd_take(pipe);
}

size_t strays_count(void)
{
    return count;
}

void strays_want(struct pollfd *entries)
{
    for (size_t i = 0; i < count; i++)
        entries[i] = (struct pollfd){strays[i], POLLIN};
}

void strays_drain(const struct pollfd *entries)
{
    static char dropped[16 * 1024];
    for (size_t i = count; i-- > 0;) {
        ssize_t got = entries[i].revents ? read(strays[i], dropped, sizeof dropped) : 1;
        if (got == 0 || (got < 0 && errno != EAGAIN))
            drop(i);
    }
}
