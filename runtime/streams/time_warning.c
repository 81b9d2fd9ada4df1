/*
 * There are two warnings, ten minutes and one minute before the wall or cpu limit. Under a limit of
 * less than 50 minutes, the first comes when a fifth is left, and under 5 s there is none. CPU time
 * is sampled, so its warnings can be late. A warning rings the bell, and overwrites the top row of
 * a full-screen program or a guest.
 */
#include "runtime/streams/time_warning.h"

#include <sys/param.h>

#include "runtime/streams/notice.h"

enum {
    SECOND_MS = 1000,
    FIRST_LEAD_MS = 600 * SECOND_MS,
    LAST_LEAD_MS = 60 * SECOND_MS,
    PARTS_OF_A_SHORT_LIMIT = 5 /* the first warning comes no sooner than the last of these */
};

struct time_warning time_warning_plan(const struct streams *streams, const struct plan *plan,
                                      enum limit_id id)
{
    const struct limit *limit = &plan->limits[id];
    if (!limit->set || streams->terminal.use == TERMINAL_UNUSED)
        return (struct time_warning){id};
    uint64_t lead_ms = MIN(limit->value / PARTS_OF_A_SHORT_LIMIT, FIRST_LEAD_MS);
    return (struct time_warning){id, limit->value, lead_ms - lead_ms % SECOND_MS};
}

uint64_t time_warning_give(struct time_warning *warning, struct streams *streams, uint64_t used_ms)
{
    if (warning->lead_ms == 0 || used_ms >= warning->limit_ms)
        return 0;
    uint64_t left_ms = warning->limit_ms - used_ms;
    if (left_ms > warning->lead_ms)
        return left_ms - warning->lead_ms;
    char left[LIMIT_TEXT_SIZE];
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "sealcell: the %s limit ends this task in %s%s",
                  limit_kinds[warning->id].name,
                  limit_format(warning->id, roundup(left_ms, SECOND_MS), left),
                  warning->id == LIMIT_CPU ? " of CPU time" : "");
    /* Only more output can end an unfinished sequence, and that wakes the caller. */
    if (!notice_show(streams, text.data))
        return 0;
    warning->lead_ms = left_ms > LAST_LEAD_MS ? LAST_LEAD_MS : 0;
    return warning->lead_ms ? left_ms - warning->lead_ms : 0;
}
