/*
 * dpkg and ucf record MD5 digests. That is enough here: a file that an administrator wrote does not
 * match one by accident, and nobody else can write to /etc.
 */
#include "compiler/etc/shipped.h"

#include <fcntl.h>
#include <glob.h>
#include <nettle/base16.h>
#include <nettle/md5.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/digest.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"

#define UCF_HASHES "/var/lib/ucf/hashfile"
#define UCF_PACKAGES "/var/lib/ucf/registry"

enum {
    MD5_HEX_LENGTH = 2 * MD5_DIGEST_SIZE,
    MAX_DATABASE_BYTES = 128 << 20,
    MAX_ORIGINAL_BYTES = 4 << 20,
    MAX_INSERTED_LINES = 4,
    MAX_SEARCHED_BYTES = 32 << 20,
};

struct shipped_file {
    const char *path, *md5, *package;
};

struct shipped {
    struct arena *arena;
    LIST(struct shipped_file) files; /* sorted */
    string_list templates;           /* the entries of each folder in /usr/share */
};

static char *read_text(struct arena *arena, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;
    return file_read(AT_FDCWD, path, MAX_DATABASE_BYTES, &text, &ignored) < 0
               ? NULL
               : arena_strdup(arena, buffer_text(&text));
}

/* Each line of a Conffiles field is " PATH DIGEST", perhaps with flags such as "obsolete". */
static void load_dpkg(struct shipped *shipped)
{
    char *rest = read_text(shipped->arena, DPKG_STATUS);
    const char *package = NULL;
    bool is_in_conffiles = false;
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (*line != ' ')
            is_in_conffiles = text_equal(line, "Conffiles:");
        if (text_starts_with(line, "Package: "))
            package = line + strlen("Package: ");
        if (!is_in_conffiles || *line != ' ')
            continue;
        char *space = strrchr(line, ' ');
        for (; space > line && strlen(space + 1) != MD5_HEX_LENGTH; space = strrchr(line, ' '))
            *space = '\0';
        *space = '\0';
        if (space > line)
            LIST_PUSH(shipped->arena, shipped->files, {line + 1, space + 1, package});
    }
}

static bool control_file_has(struct arena *arena, const char *package, const char *suffix,
                             const char *words)
{
    glob_t files;
    bool has = false;
    if (glob(arena_printf(arena, "/var/lib/dpkg/info/%s{,:*}.%s", package, suffix), GLOB_BRACE,
             NULL, &files) != 0)
        return false;
    for (char **file = files.gl_pathv; *file && !has; file++) {
        const char *text = read_text(arena, *file);
        has = text && strstr(text, words);
    }
    globfree(&files);
    return has;
}

/* ucf also records files that a package made from the administrator's answers. */
static bool asks_for_password(struct arena *arena, const char *package)
{
    return control_file_has(arena, package, "templates", "\nType: password") ||
           control_file_has(arena, package, "config", "/dbconfig-common/");
}

/* The lines are "DIGEST  PATH" in one file, and "PACKAGE  PATH" in the other. */
static void load_ucf(struct shipped *shipped)
{
    size_t first = shipped->files.count;
    char *rest = read_text(shipped->arena, UCF_HASHES);
    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *md5 = strsep(&line, " \t");
        if (line)
            LIST_PUSH(shipped->arena, shipped->files, {line + strspn(line, " \t"), md5});
    }
    rest = read_text(shipped->arena, UCF_PACKAGES);
    const char *previous = "";
    bool may_hold_password = false;
    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *package = strsep(&line, " \t");
        if (line && !text_equal(package, previous)) {
            may_hold_password = asks_for_password(shipped->arena, package);
            previous = package;
        }
        for (size_t i = first; line && i < shipped->files.count; i++) {
            struct shipped_file *file = &shipped->files.items[i];
            if (!text_equal(file->path, line + strspn(line, " \t")))
                continue;
            file->package = package;
            if (may_hold_password)
                file->md5 = "";
        }
    }
}

static void list_templates(struct shipped *shipped)
{
    struct arena *arena = shipped->arena;
    string_list folders;
    dir_list(arena, AT_FDCWD, "/usr/share", &folders);
    LIST_EACH (folder, folders) {
        const char *path = path_join(arena, "/usr/share", *folder);
        AUTO_DIR struct dir_reader reader = {0};
        if (dir_open(&reader, AT_FDCWD, path) < 0)
            continue;
        while (dir_next(&reader) > 0)
            if (reader.type == DT_REG || reader.type == DT_UNKNOWN)
                LIST_PUSH(arena, shipped->templates, path_join(arena, path, reader.name));
    }
}

struct shipped *shipped_load(struct arena *arena)
{
    struct shipped *shipped = arena_alloc(arena, sizeof *shipped);
    shipped->arena = arena;
    load_dpkg(shipped);
    load_ucf(shipped);
    PATH_LIST_SORT(shipped->files);
    list_templates(shipped);
    return shipped;
}

bool shipped_has_database(const struct shipped *shipped)
{
    return shipped->files.count > 0;
}

static const struct shipped_file *find(const struct shipped *shipped, const char *path)
{
    const struct shipped_file *file = PATH_LIST_COVERING(shipped->files, path);
    return file && text_equal(file->path, path) ? file : NULL;
}

const char *shipped_package(const struct shipped *shipped, const char *path)
{
    const struct shipped_file *file = find(shipped, path);
    return file ? file->package : NULL;
}

/* Takes the state by value, so that the caller can add more to it. */
static bool ends_in_digest(struct md5_ctx state, const char *expected)
{
    uint8_t digest[MD5_DIGEST_SIZE];
    char hex[MD5_HEX_LENGTH + 1] = "";
    hash_finish(&nettle_md5, &state, digest);
    base16_encode_update(hex, sizeof digest, digest);
    return text_equal(hex, expected);
}

static bool has_digest(const struct buffer *content, const char *expected)
{
    struct md5_ctx state;
    md5_init(&state);
    md5_update(&state, content->length, (const uint8_t *)buffer_text(content));
    return ends_in_digest(state, expected);
}

static bool read_public_file(const char *path, struct buffer *out)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    struct stat status;
    buffer_free(out);
    *out = (struct buffer){0};
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & S_IROTH) && fd_read_all(fd, MAX_ORIGINAL_BYTES, out) == 0;
}

/* Finds a template that the content starts with, and that is all of it if `must_be_whole`. */
static bool find_template(const struct shipped *shipped, const char *path,
                          const struct buffer *content, bool must_be_whole, struct buffer *found)
{
    string_list candidates = {0};
    LIST_PUSH(shipped->arena, candidates,
              arena_printf(shipped->arena, "/usr/share/factory%s", path));
    const char *name = path_basename(path);
    LIST_EACH (template, shipped->templates)
        if (text_equal(path_basename(*template), name))
            LIST_PUSH(shipped->arena, candidates, *template);
    LIST_EACH (candidate, candidates)
        if (read_public_file(*candidate, found) && found->length > 0 &&
            (must_be_whole ? found->length == content->length : found->length < content->length) &&
            memcmp(found->data, content->data, found->length) == 0)
            return true;
    return false;
}

bool shipped_has(const struct shipped *shipped, const char *path, const struct buffer *content)
{
    const struct shipped_file *file = find(shipped, path);
    AUTO_BUFFER struct buffer template = {0};
    return (file && has_digest(content, file->md5)) ||
           find_template(shipped, path, content, true, &template);
}

static const char *next_line(const char *line, const char *end)
{
    const char *newline = memchr(line, '\n', (size_t)(end - line));
    return newline ? newline + 1 : end;
}

/*
 * Looks for one run of added lines: any number at the end, or a few elsewhere. The latter takes
 * time in the square of the file's size, so it has a budget.
 */
static bool remove_added_lines(const struct buffer *content, const char *md5,
                               struct buffer *original)
{
    const char *start = buffer_text(content);
    const char *end = start + content->length;
    size_t searched = 0;
    struct md5_ctx before;
    md5_init(&before);
    for (const char *line = start; line < end; line = next_line(line, end)) {
        const char *rest = end;
        bool is_found = ends_in_digest(before, md5);
        for (int count = 0;
             !is_found && count < MAX_INSERTED_LINES && searched < MAX_SEARCHED_BYTES; count++) {
            struct md5_ctx whole = before;
            rest = next_line(count == 0 ? line : rest, end);
            md5_update(&whole, (size_t)(end - rest), (const uint8_t *)rest);
            searched += (size_t)(end - rest);
            is_found = ends_in_digest(whole, md5);
        }
        if (is_found) {
            buffer_append(original, start, (size_t)(line - start));
            buffer_append(original, rest, (size_t)(end - rest));
            return true;
        }
        md5_update(&before, (size_t)(next_line(line, end) - line), (const uint8_t *)line);
    }
    return false;
}

bool shipped_find_original(const struct shipped *shipped, const char *path,
                           const struct buffer *content, struct buffer *original)
{
    struct arena *arena = shipped->arena;
    const struct shipped_file *file = find(shipped, path);
    if (!file)
        return find_template(shipped, path, content, false, original);
    if (remove_added_lines(content, file->md5, original))
        return true;
    char *in_ucf_cache = arena_strdup(arena, path);
    for (char *slash = in_ucf_cache; (slash = strchr(slash, '/'));)
        *slash = ':';
    const char *const spares[] = {arena_printf(arena, "%s.dpkg-dist", path),
                                  path_join(arena, "/var/lib/ucf/cache", in_ucf_cache)};
    for (size_t i = 0; i < COUNT_OF(spares); i++)
        if (read_public_file(spares[i], original) && has_digest(original, file->md5))
            return true;
    return false;
}

bool package_family_owns(const char *package, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    const char *line = arena_printf(&arena, "\n%s\n", path);
    glob_t lists;
    if (glob(arena_printf(&arena, "/var/lib/dpkg/info/%.*s*.list", (int)strcspn(package, "-"),
                          package),
             0, NULL, &lists) != 0)
        return false;
    bool owns = false;
    for (char **list = lists.gl_pathv; *list && !owns; list++) {
        const char *text = read_text(&arena, *list);
        owns = text && strstr(text, line);
    }
    globfree(&lists);
    return owns;
}
