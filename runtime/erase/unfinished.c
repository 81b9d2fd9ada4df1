#include "runtime/erase/unfinished.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/json.h"
#include "runtime/state/registry.h"

#define FOLDER "erasing"

enum {
    NOTE_VERSION = 1
};

static const char *note_path(struct arena *arena, const char *state_dir,
                             const struct unfinished_erasure *erasure)
{
    return path_join(arena, path_join(arena, state_dir, FOLDER),
                     registry_name(arena, erasure->tenant, erasure->task));
}

bool unfinished_erasure_read(struct arena *arena, const char *state_dir,
                             struct unfinished_erasure *erasure)
{
    const char *path = note_path(arena, state_dir, erasure);
    AUTO_JSON *note = json_load_file(path, 0, NULL);
    const json_t *archives = json_object_get(note, "archives");
    for (size_t i = 0; i < json_array_size(archives); i++) {
        AUTO_BUFFER struct buffer file = {0};
        if (json_bytes_decode(json_array_get(archives, i), &file))
            LIST_PUSH(arena, erasure->archives, arena_strdup(arena, buffer_text(&file)));
    }
    return access(path, F_OK) == 0;
}

int unfinished_erasure_write(const char *state_dir, const struct unfinished_erasure *erasure,
                             struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON *note = json_pack("{s:i, s:[]}", "v", NOTE_VERSION, "archives");
    LIST_EACH (archive, erasure->archives)
        json_array_append_new(json_object_get(note, "archives"), json_text(*archive));
    json_append_canonical(&text, note);
    const char *path = note_path(&arena, state_dir, erasure);
    const struct publish_options options = {
        .temp_name = "draft", .sync_file = true, .sync_dir = true};
    if (path_make_dirs(AT_FDCWD, path_parent(&arena, path), 0700) == 0 &&
        file_sync(AT_FDCWD, state_dir) == 0 &&
        publish_bytes(AT_FDCWD, path, text.data, text.length, options) == 0)
        return 0;
    error_errno(err, "cannot write %s", path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int unfinished_erasure_remove(const char *state_dir, const struct unfinished_erasure *erasure,
                              struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = note_path(&arena, state_dir, erasure);
    if (unlink(path) == 0 || errno == ENOENT)
        return 0;
    error_errno(err, "cannot remove %s", path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

string_list unfinished_erasures_describe(struct arena *arena, const char *state_dir)
{
    string_list names = {0}, sentences = {0};
    dir_list(arena, AT_FDCWD, path_join(arena, state_dir, FOLDER), &names);
    LIST_EACH (name, names) {
        struct unfinished_erasure erasure = {0};
        if (!registry_split_name(arena, *name, &erasure.tenant, &erasure.task) ||
            !unfinished_erasure_read(arena, state_dir, &erasure))
            continue;
        AUTO_BUFFER struct buffer places = {0};
        LIST_EACH (archive, erasure.archives)
            buffer_printf(&places, " or %s", *archive);
        LIST_PUSH(arena, sentences,
                  arena_printf(arena,
                               "the erasure of task %s has not finished, so its text may still be "
                               "in the state folder%s; run 'sealcell audit erase %s --tenant %s "
                               "--reason TEXT'",
                               erasure.task, buffer_text(&places), erasure.task, erasure.tenant));
    }
    return sentences;
}
