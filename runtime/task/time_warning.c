#include "runtime/task/time_warning.h"

#include <sys/param.h>

#include "base/clock.h"
#include "runtime/streams/notice.h"

enum {
    SECOND_MS = 1000,
    FIRST_LEAD_MS = 600 * SECOND_MS,
    LAST_LEAD_MS = 60 * SECOND_MS,
    PARTS_OF_A_SHORT_LIMIT = 5 /* the first warning comes no sooner than the last of these */
};

struct time_warning time_warning_plan(const struct streams *streams, const struct limit *wall,
                                      uint64_t started_at)
{
    if (!wall->set || streams->terminal.use == TERMINAL_UNUSED)
        return (struct time_warning){0};
    uint64_t lead_ms = MIN(wall->value / PARTS_OF_A_SHORT_LIMIT, FIRST_LEAD_MS);
    return (struct time_warning){started_at + wall->value, lead_ms - lead_ms % SECOND_MS};
}

uint64_t time_warning_give(struct time_warning *warning, struct streams *streams)
{
    uint64_t now = clock_now_ms();
    if (warning->lead_ms == 0 || now >= warning->deadline)
        return NO_DEADLINE;
    uint64_t left_ms = warning->deadline - now;
    if (left_ms > warning->lead_ms)
        return warning->deadline - warning->lead_ms;
    char left[LIMIT_TEXT_SIZE];
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "sealcell: the wall limit ends this task in %s",
                  limit_format(LIMIT_WALL, roundup(left_ms, SECOND_MS), left));
    /* Only more output can end an unfinished sequence, and that wakes the caller. */
    if (!notice_show(streams, text.data))
        return NO_DEADLINE;
    warning->lead_ms = left_ms > LAST_LEAD_MS ? LAST_LEAD_MS : 0;
    return warning->lead_ms ? warning->deadline - warning->lead_ms : NO_DEADLINE;
}
