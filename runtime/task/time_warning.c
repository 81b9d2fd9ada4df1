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

static uint64_t first_lead(const struct task *task, enum limit_id id)
{
    const struct limit *limit = &task->plan->limits[id];
    if (!limit->set || task->streams.terminal.use == TERMINAL_UNUSED)
        return 0;
    uint64_t lead_ms = MIN(limit->value / PARTS_OF_A_SHORT_LIMIT, FIRST_LEAD_MS);
    return lead_ms - lead_ms % SECOND_MS;
}

struct time_warnings time_warnings_plan(const struct task *task)
{
    return (struct time_warnings){first_lead(task, LIMIT_WALL), first_lead(task, LIMIT_CPU)};
}

/* Returns how much more can be used before the next one is due, or 0 if there is no need to wake.
 */
static uint64_t warn(struct task *task, enum limit_id id, uint64_t used_ms, uint64_t *lead_ms)
{
    uint64_t limit = task->plan->limits[id].value;
    uint64_t left_ms = limit - MIN(used_ms, limit);
    if (*lead_ms == 0 || left_ms == 0)
        return 0;
    if (left_ms > *lead_ms)
        return left_ms - *lead_ms;
    char left[LIMIT_TEXT_SIZE];
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "sealcell: the %s limit ends this task in %s%s", limit_kinds[id].name,
                  limit_format(id, roundup(left_ms, SECOND_MS), left),
                  id == LIMIT_CPU ? " of CPU time" : "");
    /* Only more output can end an unfinished sequence, and that wakes the caller. */
    if (!notice_show(&task->streams, text.data))
        return 0;
    *lead_ms = left_ms > LAST_LEAD_MS ? LAST_LEAD_MS : 0;
    return *lead_ms ? left_ms - *lead_ms : 0;
}

uint64_t time_warnings_give(struct time_warnings *warnings, struct task *task)
{
    /* Each of the backend's samples wakes the caller too. */
    warn(task, LIMIT_CPU, task->backend->sampled_cpu_ms(task->sandbox), &warnings->cpu_lead_ms);
    uint64_t now = clock_now_ms();
    uint64_t wait_ms = warn(task, LIMIT_WALL, now - task->started_at, &warnings->wall_lead_ms);
    return wait_ms ? now + wait_ms : NO_DEADLINE;
}
