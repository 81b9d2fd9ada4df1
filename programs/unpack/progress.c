#include "programs/unpack/progress.h"

#include <stdbool.h>
#include <stdio.h>

#include "base/clock.h"

enum {
    QUIET_MS = 500,
    REDRAW_MS = 100
};

static struct {
    char label[64];
    uint64_t next_ms;
    bool is_shown;
} line;

void progress_step(const char *label)
{
    snprintf(line.label, sizeof line.label, "%s", label);
    if (line.next_ms == 0)
        line.next_ms = clock_now_ms() + QUIET_MS;
}

void progress_show(uint64_t done, uint64_t total)
{
    uint64_t now = clock_now_ms();
    if (now < line.next_ms || total == 0)
        return;
    fprintf(stderr, "\rsealcell: %s: %u%%\033[K", line.label, (unsigned)(done * 100 / total));
    line.next_ms = now + REDRAW_MS;
    line.is_shown = true;
}

void progress_clear(void)
{
    if (line.is_shown)
        fputs("\r\033[K", stderr);
}
