/*
 * The entries are NUL-terminated lines, split into pieces by content-defined chunking. The list of
 * the pieces' hashes is split the same way, and so on until one piece is left. A change to one file
 * therefore stores a few small pieces, however large the tree or any folder in it.
 */
#include "runtime/files/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    USUAL_PIECE_LINES = 32,
    MAX_PIECE_LINES = 256,
    MAX_LIST_SIZE = 256 * 1024 * 1024,
    PIECE_OF_ENTRIES = 'E',
    PIECE_OF_HASHES = 'H'
};

struct capture_state {
    struct objects *objects;
    struct skips *skips;
    struct buffer lines;
    struct digest digest;
    uint64_t files, bytes, max_bytes;
};

void manifest_free(struct manifest *manifest)
{
    arena_free(&manifest->arena);
}

static bool ends_a_piece(const char *line)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (; *line; line++)
        hash = (hash ^ (unsigned char)*line) * 16777619U;
    return (hash >> 16) % USUAL_PIECE_LINES == 0;
}

static int store_lines(struct objects *objects, char kind, const struct buffer *lines,
                       char top[SHA256_HEX_SIZE])
{
    AUTO_BUFFER struct buffer hashes = {0};
    size_t at = 0;
    do {
        AUTO_BUFFER struct buffer piece = {0};
        buffer_putc(&piece, kind);
        for (unsigned count = 1; at < lines->length && count <= MAX_PIECE_LINES; count++) {
            const char *line = lines->data + at;
            buffer_append(&piece, line, strlen(line) + 1);
            at += strlen(line) + 1;
            if (count > 1 && ends_a_piece(line))
                break;
        }
        if (objects_add(objects, piece.data, piece.length, top) < 0)
            return -1;
        buffer_append(&hashes, top, SHA256_HEX_SIZE);
    } while (at < lines->length);
    return hashes.length == SHA256_HEX_SIZE ? 0
                                            : store_lines(objects, PIECE_OF_HASHES, &hashes, top);
}

static int store_content(struct objects *objects, const struct walk_entry *entry,
                         char sha256[SHA256_HEX_SIZE])
{
    if (S_ISLNK(entry->status.st_mode)) {
        char text[PATH_MAX];
        ssize_t length = readlinkat(entry->dir, entry->name, text, sizeof text);
        return length < 0 ? -1 : objects_add(objects, text, (size_t)length, sha256);
    }
    AUTO_FD int file = walk_open_file(entry);
    return file < 0 ? -1 : objects_add_file(objects, file, (uint64_t)entry->status.st_size, sha256);
}

static void skip(void *context, const char *path, const char *reason)
{
    skips_add(((struct capture_state *)context)->skips, "path", path, reason);
}

static int visit(void *context, const struct walk_entry *entry, struct error *err)
{
    struct capture_state *state = context;
    const struct stat *status = &entry->status;
    mode_t mode = status->st_mode & (S_IFMT | ACCESSPERMS);
    if (!S_ISREG(mode) && !S_ISLNK(mode) && !S_ISDIR(mode)) {
        skip(state, entry->path, "special_file");
        return WALK_ON;
    }
    state->files++;
    state->bytes += S_ISREG(mode) ? (uint64_t)status->st_size : 0;
    if (state->bytes > state->max_bytes || state->lines.length > MAX_LIST_SIZE)
        return error_set(err,
                         "with '%.500s' the workspace is past the cap of %" PRIu64
                         " bytes, or its list of files is past 256 MiB",
                         entry->path, state->max_bytes);
    char sha256[SHA256_HEX_SIZE] = "-";
    if (!S_ISDIR(mode) && store_content(state->objects, entry, sha256) < 0)
        return error_errno(err, "cannot store '%.500s'", entry->path);
    buffer_printf(&state->lines, "%lld %ld ", (long long)status->st_mtim.tv_sec,
                  status->st_mtim.tv_nsec);
    size_t timeless = state->lines.length;
    buffer_printf(&state->lines, "%o %s %s", mode, sha256, entry->path);
    buffer_putc(&state->lines, '\0');
    digest_add(&state->digest, state->lines.data + timeless, state->lines.length - timeless);
    return S_ISDIR(mode) ? WALK_INSIDE : WALK_ON;
}

int manifest_capture(struct objects *objects, int root, uint64_t max_bytes, json_t *summary,
                     struct skips *skips, struct error *err)
{
    struct capture_state state = {objects, skips, .max_bytes = max_bytes};
    char tree[SHA256_HEX_SIZE];
    char sha256[SHA256_HEX_SIZE];
    digest_begin(&state.digest);
    int result = walk_tree(root, &(struct walker){visit, skip, &state}, err);
    if (result == 0 && store_lines(objects, PIECE_OF_ENTRIES, &state.lines, tree) < 0)
        result = error_errno(err, "cannot store the list of files");
    buffer_free(&state.lines);
    if (result < 0)
        return -1;
    digest_end(&state.digest, sha256);
    return json_object_update_new(summary, json_pack("{s:s, s:s, s:I, s:I}", "tree", tree, "sha256",
                                                     sha256, "files", (json_int_t)state.files,
                                                     "bytes", (json_int_t)state.bytes));
}

static int parse_entry(char *line, struct manifest *out)
{
    struct manifest_entry entry = {0};
    entry.modified.tv_sec = strtoll(line, &line, 10);
    entry.modified.tv_nsec = strtol(line, &line, 10);
    entry.mode = (mode_t)strtoul(line, &line, 8);
    line += strspn(line, " ");
    size_t digits = strcspn(line, " ");
    errno = EBADMSG;
    if (digits >= SHA256_HEX_SIZE || !line[digits])
        return -1;
    memcpy(entry.sha256, line, digits);
    entry.path = path_clean_relative(&out->arena, line + digits + 1);
    if (!entry.path)
        return -1;
    LIST_PUSH(&out->arena, out->entries, entry);
    return 0;
}

int manifest_load(struct objects *objects, const char *tree, struct manifest *out)
{
    AUTO_BUFFER struct buffer piece = {0};
    if (tree && objects_read(objects, tree, &piece) < 0)
        return -1;
    for (size_t at = 1; at < piece.length; at += strlen(piece.data + at) + 1)
        if (piece.data[0] == PIECE_OF_HASHES ? manifest_load(objects, piece.data + at, out) < 0
                                             : parse_entry(piece.data + at, out) < 0)
            return -1;
    return 0;
}

struct manifest_unpacking {
    const struct manifest *manifest;
    struct objects *objects;
    int interrupt;
    size_t next;
    const char *path; /* the current one, for messages */
};

static int unpack_link(struct objects *objects, const struct manifest_entry *entry, int dir)
{
    const struct timespec times[] = {entry->modified, entry->modified};
    const char *name = path_basename(entry->path);
    AUTO_BUFFER struct buffer text = {0};
    if (objects_read(objects, entry->sha256, &text) < 0 ||
        symlinkat(buffer_text(&text), dir, name) < 0)
        return -1;
    return utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

static int unpack_members(struct manifest_unpacking *unpacking, const char *parent, int dir);

static int unpack_entry(struct manifest_unpacking *unpacking, const struct manifest_entry *entry,
                        int dir)
{
    const struct timespec times[] = {entry->modified, entry->modified};
    const char *name = path_basename(entry->path);
    if (S_ISLNK(entry->mode))
        return unpack_link(unpacking->objects, entry, dir);
    bool is_dir = S_ISDIR(entry->mode);
    if (is_dir && mkdirat(dir, name, 0700) < 0)
        return -1;
    int flags = is_dir ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL;
    AUTO_FD int made = openat(dir, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (made < 0 || (is_dir ? unpack_members(unpacking, entry->path, made)
                            : objects_copy(unpacking->objects, entry->sha256, made)) < 0)
        return -1;
    return fchmod(made, entry->mode & ACCESSPERMS) < 0 ? -1 : futimens(made, times);
}

static int unpack_members(struct manifest_unpacking *unpacking, const char *parent, int dir)
{
    while (unpacking->next < unpacking->manifest->entries.count) {
        const struct manifest_entry *entry = &unpacking->manifest->entries.items[unpacking->next];
        if (parent && !path_is_within(entry->path, parent))
            break;
        unpacking->path = entry->path;
        unpacking->next++;
        if (fd_wait(unpacking->interrupt, POLLIN, 0) > 0) {
            errno = ECANCELED;
            return -1;
        }
        if (unpack_entry(unpacking, entry, dir) < 0)
            return -1;
    }
    return 0;
}

int manifest_unpack(const struct manifest *manifest, struct objects *objects, int root,
                    int interrupt, struct error *err)
{
    struct manifest_unpacking unpacking = {manifest, objects, interrupt};
    if (unpack_members(&unpacking, NULL, root) == 0)
        return 0;
    if (errno == EBADMSG)
        return error_coded(err, ERROR_WORKSPACE_DAMAGED, "the stored copy of '%.500s' is damaged",
                           unpacking.path);
    return error_errno(err, "cannot write '%.500s'", unpacking.path);
}
