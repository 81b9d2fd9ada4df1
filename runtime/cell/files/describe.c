/* Listing a folder, and describing one path. */
#include <stdlib.h>
#include <sys/param.h>

#include "base/fs/path.h"
#include "runtime/cell/files/files.h"

struct describing {
    const char *path;
    struct cell_job job;
};

static const char *const type_names[] = {
    [ENTRY_FILE] = "file", [ENTRY_DIR] = "folder", [ENTRY_LINK] = "link", [ENTRY_OTHER] = "other"};

static json_t *text_or_nothing(const char *text)
{
    return text ? json_text(text) : NULL;
}

static json_t *describe_details(const struct entry_details *details)
{
    json_t *resolved = NULL;
    if (details->resolved)
        resolved = json_pack("{s:o, s:s, s:o}", "path", json_text(details->resolved), "type",
                             type_names[details->resolved_type], "mode",
                             json_sprintf("%03o", details->resolved_mode));
    return json_pack("{s:o*, s:o*, s:I, s:o*}", "owner", text_or_nothing(details->owner), "group",
                     text_or_nothing(details->group), "size", (json_int_t)details->size, "resolved",
                     resolved);
}

json_t *file_describe_entry(const struct dir_entry *entry)
{
    json_int_t modified_ms = entry->modified.tv_sec * 1000 + entry->modified.tv_nsec / 1000000;
    json_t *described =
        json_pack("{s:o, s:s, s:I, s:o, s:I, s:I, s:I, s:o*}", "name", json_text(entry->name),
                  "type", type_names[entry->type], "size", (json_int_t)entry->size, "mode",
                  json_sprintf("%03o", entry->mode), "uid", (json_int_t)entry->uid, "gid",
                  (json_int_t)entry->gid, "modified_ms", modified_ms, "target",
                  text_or_nothing(entry->target));
    if (entry->details)
        json_object_update_new(described, describe_details(entry->details));
    return described;
}

static int compare_names(const void *left, const void *right)
{
    return path_compare(((const struct dir_entry *)left)->name,
                        ((const struct dir_entry *)right)->name);
}

static int hear_list(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    struct describing *state = call->state;
    if (reply->kind == REPLY_CREDIT) {
        job_expect_reply(&state->job);
        return 0;
    }
    if (reply->kind != REPLY_LISTING)
        return file_refuse_failure(call, "list", state->path, reply);
    if (reply->entries.count > 0)
        qsort(reply->entries.items, reply->entries.count, sizeof *reply->entries.items,
              compare_names);
    json_t *files = json_array();
    LIST_EACH (entry, reply->entries)
        json_array_append_new(files, file_describe_entry(entry));
    call_answer_json(call,
                     json_pack("{s:o, s:b}", "files", files, "truncated", reply->is_truncated));
    return 0;
}

static int take_depth(const struct cell_call *call, unsigned *out, struct error *err)
{
    const char *text = json_get_string(call->args, "depth");
    uint64_t depth = 1;
    if (json_object_get(call->args, "depth") &&
        (!text || !slice_to_number(slice_of(text), &depth) || depth == 0))
        return error_coded(err, ERROR_INVALID_REQUEST, "depth: must be a number, at least 1");
    *out = (unsigned)MIN(depth, MAX_LISTED_DEPTH + 1);
    return 0;
}

static int begin_list(struct cell_call *call, struct error *err)
{
    struct describing *state = call->state;
    struct executor_job first = {JOB_LIST};
    if (file_take_path(call, "path", &state->path, err) < 0 ||
        take_depth(call, &first.depth, err) < 0 || file_take_details(call, &first.flags, err) < 0)
        return -1;
    first.path = state->path;
    job_open(call->cell, &state->job, first, hear_list, call);
    return 0;
}

static int hear_stat(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    const struct describing *state = call->state;
    if (reply->kind != REPLY_LISTING || reply->entries.count != 1)
        return file_refuse_failure(call, "stat", state->path, reply);
    call_answer_json(call, file_describe_entry(reply->entries.items));
    return 0;
}

static int begin_stat(struct cell_call *call, struct error *err)
{
    struct describing *state = call->state;
    bool follows;
    if (file_take_path(call, "path", &state->path, err) < 0 ||
        file_take_switch(call, "follow", &follows, err) < 0)
        return -1;
    struct executor_job first = {JOB_STAT, .path = state->path,
                                 .flags = follows ? FILE_FOLLOWS_LINK : 0};
    if (file_take_details(call, &first.flags, err) < 0)
        return -1;
    job_open(call->cell, &state->job, first, hear_stat, call);
    return 0;
}

static void release(struct cell_call *call)
{
    job_close(&((struct describing *)call->state)->job);
}

const struct call_kind list_call = {"list", sizeof(struct describing), begin_list, release};
const struct call_kind stat_call = {"stat", sizeof(struct describing), begin_stat, release};
