/*
 * Extending a cell's life. That moves the wall limit in the task's plan, which the watchdog keeps,
 * and holds off the idle limit.
 */
#include <math.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "runtime/cell/session.h"

enum {
    MAX_EXTENSION_SIZE = 1024
};

struct life_extension {
    uint64_t ms; /* from now */
    bool may_shorten;
};

static json_t *in_utc(const struct cell *cell, uint64_t clock_ms)
{
    int64_t ms = (int64_t)clock_ms + cell->life.utc_offset_ms;
    const time_t seconds = ms / 1000;
    char text[TIMESTAMP_SIZE];
    struct tm utc;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));
    return json_sprintf("%s.%03dZ", text, (int)(ms % 1000));
}

void life_begin(struct cell *cell)
{
    struct timespec now;
    struct task *task = cell->task;
    clock_gettime(CLOCK_REALTIME, &now);
    cell->life.utc_offset_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000 - (int64_t)clock_now_ms();
    AUTO_JSON *started_at = in_utc(cell, task->started_at);
    if (task->request->pausing)
        task->request->pausing->started_at =
            arena_strdup(task->arena, json_string_value(started_at));
}

json_t *life_describe(const struct cell *cell)
{
    const struct task *task = cell->task;
    const struct limit *wall = &task->plan->limits[LIMIT_WALL];
    uint64_t held_until = cell->life.held_until;
    return json_pack("{s:o, s:o?, s:o*}", "started_at", in_utc(cell, task->started_at), "ends_at",
                     wall->set ? in_utc(cell, task->started_at + wall->value) : NULL, "held_until",
                     held_until ? in_utc(cell, held_until) : NULL);
}

static int parse(const struct cell_call *call, struct life_extension *out, struct error *err)
{
    static const char *const fields[] = {"seconds", "may_shorten", NULL};
    AUTO_JSON *body = call->body_length > 0 && call->body_length <= MAX_EXTENSION_SIZE
                          ? json_loadb(call->body, call->body_length, JSON_REJECT_DUPLICATES, NULL)
                          : NULL;
    if (!json_is_object(body))
        return error_set(err, "send a JSON object of at most %d bytes, such as {\"seconds\": 600}",
                         MAX_EXTENSION_SIZE);
    if (json_check_fields(body, fields, err) < 0)
        return -1;
    const json_t *may_shorten = json_object_get(body, "may_shorten");
    double ms = json_number_value(json_object_get(body, "seconds")) * 1000;
    if (may_shorten && !json_is_boolean(may_shorten))
        return error_set(err, "may_shorten: must be true or false");
    if (ms < 1)
        return error_set(err, "seconds: must be a number, 0.001 or more");
    *out = (struct life_extension){ms < JSON_MAX_INTEGER ? (uint64_t)llround(ms) : JSON_MAX_INTEGER,
                                   json_is_true(may_shorten)};
    return limit_check_range(LIMIT_WALL, out->ms, err) < 0 ? error_context(err, "seconds") : 0;
}

static int check_allowed(const struct task *task, uint64_t age_ms, uint64_t more_ms,
                         struct error *err)
{
    const struct limit longest = task_longest_wall(task);
    char text[LIMIT_TEXT_SIZE];
    if (!task->request->max_hold_ms)
        return error_coded(err, ERROR_UNSUPPORTED, "this cell cannot be extended");
    if (longest.set && age_ms + more_ms > longest.value)
        return error_coded(err, ERROR_WIDENS_POLICY,
                           "the policy's wall of %s leaves the cell %ju more seconds at most",
                           limit_format(LIMIT_WALL, longest.value, text),
                           (uintmax_t)(longest.value - MIN(age_ms, longest.value)) / 1000);
    return 0;
}

static void set_wall(struct cell *cell, uint64_t wall_ms)
{
    struct task *task = cell->task;
    if (!cell->life.plan) {
        cell->life.plan = arena_alloc(task->arena, sizeof *cell->life.plan);
        *cell->life.plan = *task->plan;
        task->plan = cell->life.plan;
    }
    cell->life.plan->limits[LIMIT_WALL].set = true;
    cell->life.plan->limits[LIMIT_WALL].value = wall_ms;
}

/* The record does not come first, since the old limit could pass while it waited for the log. */
static int begin(struct cell_call *call, struct error *err)
{
    struct cell *cell = call->cell;
    const struct task *task = cell->task;
    const struct limit wall = task->plan->limits[LIMIT_WALL];
    uint64_t now = clock_now_ms(), age_ms = now - task->started_at;
    struct life_extension asked = {0};
    if (parse(call, &asked, err) < 0)
        return error_classify(err, ERROR_INVALID_REQUEST);
    const struct limit longest = task_longest_wall(task);
    if (json_is_true(json_object_get(call->args, "up_to_wall")) && longest.set)
        asked.ms = MIN(asked.ms, longest.value - MIN(age_ms, longest.value));
    if (check_allowed(task, age_ms, asked.ms, err) < 0 || record_check_room(cell, err) < 0)
        return -1;
    if (asked.may_shorten || (wall.set && age_ms + asked.ms > wall.value))
        set_wall(cell, age_ms + asked.ms);
    uint64_t held_until = now + MIN(asked.ms, task->request->max_hold_ms);
    cell->life.held_until = asked.may_shorten ? held_until : MAX(held_until, cell->life.held_until);

    json_t *answer = life_describe(cell);
    json_object_set_new(answer, "limits", limits_to_json(task->plan->limits));
    record_later(cell, "extended",
                 json_pack("{s:O*, s:O, s:O}", "wall_ms",
                           json_object_get(json_object_get(answer, "limits"), "wall_ms"), "ends_at",
                           json_object_get(answer, "ends_at"), "held_until",
                           json_object_get(answer, "held_until")),
                 call->caller);
    if (cell->executor.has_said_hello)
        cell_send_description(cell);
    call_answer_json(call, answer);
    return 0;
}

const struct call_kind extend_call = {"extend", 0, begin};
