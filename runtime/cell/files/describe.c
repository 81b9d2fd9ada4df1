/* Listing a folder, and describing one path. */
#include <stdlib.h>
#include <string.h>

#include "runtime/cell/files/files.h"

struct describing {
    const char *path;
    struct cell_job job;
};

static json_t *entry_to_json(const struct dir_entry *entry)
{
    static const char *const types[] = {[ENTRY_FILE] = "file",
                                        [ENTRY_DIR] = "folder",
                                        [ENTRY_LINK] = "link",
                                        [ENTRY_OTHER] = "other"};
    json_int_t modified_ms = entry->modified.tv_sec * 1000 + entry->modified.tv_nsec / 1000000;
    return json_pack("{s:o, s:s, s:I, s:o, s:I, s:I, s:I, s:o*}", "name", json_text(entry->name),
                     "type", types[entry->type], "size", (json_int_t)entry->size, "mode",
                     json_sprintf("%03o", entry->mode), "uid", (json_int_t)entry->uid, "gid",
                     (json_int_t)entry->gid, "modified_ms", modified_ms, "target",
                     entry->target ? json_text(entry->target) : NULL);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct dir_entry *)left)->name, ((const struct dir_entry *)right)->name);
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
        json_array_append_new(files, entry_to_json(entry));
    call_answer_json(call,
                     json_pack("{s:o, s:b}", "files", files, "truncated", reply->is_truncated));
    return 0;
}

static int begin_list(struct cell_call *call, struct error *err)
{
    struct describing *state = call->state;
    if (file_take_path(call, "path", &state->path, err) < 0)
        return -1;
    job_open(call->cell, &state->job, (struct executor_job){JOB_LIST, .path = state->path},
             hear_list, call);
    return 0;
}

static int hear_stat(void *owner, const struct reply *reply)
{
    struct cell_call *call = owner;
    const struct describing *state = call->state;
    if (reply->kind != REPLY_LISTING || reply->entries.count != 1)
        return file_refuse_failure(call, "stat", state->path, reply);
    call_answer_json(call, entry_to_json(reply->entries.items));
    return 0;
}

static int begin_stat(struct cell_call *call, struct error *err)
{
    struct describing *state = call->state;
    bool follows;
    if (file_take_path(call, "path", &state->path, err) < 0 ||
        file_take_switch(call, "follow", &follows, err) < 0)
        return -1;
    const struct executor_job first = {JOB_STAT, .path = state->path,
                                       .flags = follows ? FILE_FOLLOWS_LINK : 0};
    job_open(call->cell, &state->job, first, hear_stat, call);
    return 0;
}

static void release(struct cell_call *call)
{
    job_close(&((struct describing *)call->state)->job);
}

const struct call_kind list_call = {"list", sizeof(struct describing), begin_list, release};
const struct call_kind stat_call = {"stat", sizeof(struct describing), begin_stat, release};
