#include "backends/trace.h"

#include <string.h>

#include "base/text.h"

enum path_access use_access(enum use use)
{
    if (use == USE_EXEC)
        return PATH_EXEC;
    return use == USE_WRITE || use == USE_ENTRY ? PATH_WRITE : PATH_READ;
}

enum right use_right(enum use use)
{
    static const enum right rights[] = {
        [PATH_READ] = RIGHT_READ, [PATH_EXEC] = RIGHT_EXEC, [PATH_WRITE] = RIGHT_WRITE};
    return rights[use_access(use)];
}

void trace_add_file(struct trace *trace, struct file_need need)
{
    struct arena *arena = trace->against->arena;
    size_t max = trace->is_learning ? MAX_LEARNED_FILES : MAX_TRACED_FILES;
    AUTO_BUFFER struct buffer key = {0};
    buffer_printf(&key, "%s %s", path_access_name(use_access(need.use)), need.path);
    if (!trace->positions)
        trace->positions = json_object();
    const json_t *position = json_object_get(trace->positions, key.data);
    if (position) {
        struct file_need *known = &trace->files.items[json_integer_value(position)];
        known->use = need.use > known->use ? need.use : known->use;
        known->count++;
    } else if (trace->files.count == max || trace->path_bytes > max * TRACED_BYTES_PER_FILE) {
        trace->unlisted++;
    } else {
        json_object_set_new_nocheck(trace->positions, key.data,
                                    json_integer((json_int_t)trace->files.count));
        trace->path_bytes += strlen(need.path);
        LIST_PUSH(arena, trace->files, {arena_strdup(arena, need.path), need.use, need.place, 1});
    }
}

void trace_add_syscall(struct trace *trace, const char *name)
{
    LIST_EACH (known, trace->syscalls)
        if (text_equal(*known, name))
            return;
    LIST_PUSH(trace->against->arena, trace->syscalls, name);
}

void trace_free(struct trace *trace)
{
    json_decref(trace->positions);
    trace->positions = NULL;
}
