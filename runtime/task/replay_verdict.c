#include "runtime/task/replay_verdict.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "compiler/policy/snapshot_read.h"
#include "runtime/replay/replay.h"
#include "runtime/replay/tape.h"

enum {
    SHOWN_BEFORE = 40,
    MAX_SHOWN = 120
};

/* Takes the reference to `details`. */
static void add(json_t *differences, const char *what, const char *message, json_t *details)
{
    json_object_set_new(details, "what", json_string(what));
    json_object_set_new(details, "message", json_message(message));
    json_array_append_new(differences, details);
}

static const char *describe_status(struct arena *arena, const json_t *status)
{
    bool has_code = json_is_integer(json_object_get(status, "exit_code"));
    return arena_printf(arena, "%s with %s %" PRId64, json_get_string(status, "reason"),
                        has_code ? "code" : "signal",
                        json_get_integer(status, has_code ? "exit_code" : "signal"));
}

static void compare_status(struct arena *arena, const json_t *recorded, const json_t *replayed,
                           json_t *differences)
{
    const char *before = describe_status(arena, recorded), *now = describe_status(arena, replayed);
    if (!text_equal(before, now))
        add(differences, "exit_status", arena_printf(arena, "was %s, is %s", before, now),
            json_pack("{s:s, s:s}", "recorded", before, "replayed", now));
}

/* From `start` to the end of the line, with its newline, as that may be all that differs. */
static json_t *excerpt(struct mapping text, size_t start)
{
    size_t length = MIN(text.length - start, MAX_SHOWN);
    const char *from = text.bytes + start;
    const char *end = memchr(from, '\n', length);
    return json_bytes(from, end ? (size_t)(end - from) + 1 : length);
}

static int compare_output(struct task *task, size_t stream, json_t *differences)
{
    AUTO_MAPPING struct mapping before = {0}, now = {0};
    if (mapping_open(task->request->replay->outputs[stream], &before) < 0 ||
        mapping_open(capture_as_file(&task->streams.outputs[stream].capture), &now) < 0)
        return -1;
    size_t same = 0, line = 1, start = 0;
    for (; same < MIN(before.length, now.length) && before.bytes[same] == now.bytes[same]; same++) {
        if (now.bytes[same] == '\n') {
            line++;
            start = same + 1;
        }
    }
    if (same == before.length && same == now.length)
        return 0;
    start = same - MIN(same - start, SHOWN_BEFORE);
    add(differences, stream == 0 ? "stdout" : "stderr",
        arena_printf(task->arena, "differs from line %zu; was %zu bytes, is %zu", line,
                     before.length, now.length),
        json_pack("{s:I, s:o, s:o}", "line", (json_int_t)line, "recorded", excerpt(before, start),
                  "replayed", excerpt(now, start)));
    return 0;
}

static json_t *index_by_path(struct arena *arena, const json_t *outcome)
{
    const json_t *artifacts = json_object_get(outcome, "artifacts");
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(artifacts); i++) {
        json_t *artifact = json_array_get(artifacts, i);
        json_object_set_nocheck(index, text_from_json(arena, json_object_get(artifact, "path")),
                                artifact);
    }
    return index;
}

static void compare_artifacts(struct arena *arena, const json_t *recorded, const json_t *replayed,
                              json_t *differences)
{
    AUTO_JSON *before = index_by_path(arena, recorded);
    AUTO_JSON *now = index_by_path(arena, replayed);
    AUTO_JSON *either = json_copy(before);
    json_object_update(either, now);
    const char *path;
    const json_t *unused;
    json_object_foreach (either, path, unused) {
        const json_t *old = json_object_get(before, path), *new = json_object_get(now, path);
        const char *was = json_get_string(old, "sha256"), *is = json_get_string(new, "sha256");
        const char *change = !was ? "is new" : !is ? "is missing" : "has other content";
        if (!text_equal(was, is) || !json_object_get(old, "link") != !json_object_get(new, "link"))
            add(differences, "artifact", arena_printf(arena, "'%s' %s", path, change),
                json_pack("{s:o, s:s?, s:s?}", "path", json_text(path), "recorded", was, "replayed",
                          is));
    }
}

static int list_unrecorded(const struct task *task, json_t *differences, struct error *err)
{
    const struct replay *replay = task->request->replay;
    AUTO_BUFFER struct buffer line = {0};
    struct tape_frame frame = {0};
    if (replay->tape < 0)
        return 0;
    for (uint64_t offset = replay->tape_size; tape_next(replay->tape, &offset, &frame) > 0;)
        if (frame.kind == FRAME_UNRECORDED && tape_read(replay->tape, &frame, &line) == 0)
            add(differences, "request",
                arena_printf(task->arena, "the recording has no answer to %s", buffer_text(&line)),
                json_pack("{s:o}", "request", json_message(buffer_text(&line))));
    if (frame.kind != FRAME_LAST || task->egress.ended_badly)
        return error_coded(err, ERROR_PROXY_FAILED, "the egress proxy did not finish its report");
    if (frame.number > MAX_LISTED_UNRECORDED)
        add(differences, "request",
            arena_printf(task->arena, "and %u more", frame.number - MAX_LISTED_UNRECORDED),
            json_object());
    return 0;
}

int verdict_compare(struct task *task, json_t *differences, struct error *err)
{
    if (task_failure(task, err))
        return -1;
    if (!outcome_is_repeatable(&task->outcome))
        return error_coded(err, ERROR_CANCELLED, "the replay was cancelled");
    const json_t *recorded = json_object_get(task->request->replay->contents, "outcome");
    AUTO_JSON *replayed = recorder_outcome(task);
    compare_status(task->arena, recorded, replayed, differences);
    if (compare_output(task, 0, differences) < 0 || compare_output(task, 1, differences) < 0) {
        error_errno(err, "cannot compare the output");
        return error_classify(err, ERROR_STATE_UNAVAILABLE);
    }
    compare_artifacts(task->arena, recorded, replayed, differences);
    return list_unrecorded(task, differences, err);
}
