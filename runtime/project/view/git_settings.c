/*
 * GIT_CONFIG_SYSTEM names these settings. A tracked file that is hidden is never committed as
 * empty, but shows as modified and blocks `git stash` until the task runs `git add -u`.
 */
#include "runtime/project/view/git_settings.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/project.h"
#include "runtime/files/input.h"
#include "runtime/project/view/host_git.h"

#define EXCLUDES "gitignore"
#define ATTRIBUTES "gitattributes"
#define MASKING "gitconfig-hidden"

static const char common_settings[] = "[include]\n"
                                      "\tpath = /etc/gitconfig\n"
                                      "[safe]\n"
                                      "\tdirectory = *\n";

/*
 * For a hidden file, which is read-only, the filter answers with what the index has. So a tracked
 * one never changes, and any other cannot be added.
 */
static const char masking_settings[] =
    "[core]\n"
    "\texcludesFile = " ROOTFS_COPIES "/" EXCLUDES "\n"
    "\tattributesFile = " ROOTFS_COPIES "/" ATTRIBUTES "\n"
    "[filter \"hidden\"]\n"
    "\tclean = \"if test -w %f; then cat; else git cat-file blob :%f; fi\"\n"
    "\tsmudge = cat\n"
    "\trequired\n";

/* A string as git's settings and attributes quote one. */
static void append_quoted(struct buffer *out, const char *text)
{
    buffer_putc(out, '"');
    for (; *text; text++) {
        if (strchr("\"\\\n", *text))
            buffer_putc(out, '\\');
        buffer_putc(out, (char)(*text == '\n' ? 'n' : *text));
    }
    buffer_putc(out, '"');
}

/* Git answers with a scope, and then the key and the value on two lines. */
static void append_identity(struct arena *arena, const struct project *project, struct buffer *out)
{
    static const char *const query[] = {"--show-scope", "--get-regexp", "^user\\.(name|email)$",
                                        NULL};
    string_list pieces = host_git_config(arena, project->path, project->path, query);
    for (size_t i = 0; i + 1 < pieces.count; i += 2) {
        const char *scope = pieces.items[i], *key = pieces.items[i + 1] + strlen("user.");
        const char *end = strchr(pieces.items[i + 1], '\n');
        if (!end || text_equal(scope, "local") || text_equal(scope, "worktree"))
            continue;
        buffer_printf(out, "[user]\n\t%.*s = ", (int)(end - key), key);
        append_quoted(out, end + 1);
        buffer_putc(out, '\n');
    }
}

/* A pattern for this path alone, from the top of a repository. No line can hold a newline. */
static const char *exact_pattern(struct arena *arena, const char *path)
{
    AUTO_BUFFER struct buffer pattern = {0};
    buffer_putc(&pattern, '/');
    for (; *path; path++) {
        if (strchr("*?[\\ ", *path))
            buffer_putc(&pattern, '\\');
        buffer_putc(&pattern, (char)(strchr("\r\n", *path) ? '?' : *path));
    }
    return arena_strdup(arena, pattern.data);
}

/* Other repositories, such as those that the project's tests make, have no hidden files. */
static void append_masking_for(struct arena *arena, const char *dir, struct buffer *out)
{
    const char *pattern = exact_pattern(arena, dir + 1);
    for (int is_tree = 0; is_tree <= 1; is_tree++) {
        buffer_puts(out, "[includeIf ");
        append_quoted(out, arena_printf(arena, "gitdir:%s%s", pattern, is_tree ? "/" : ""));
        buffer_puts(out, "]\n\tpath = " MASKING "\n");
    }
}

/* The path from the top of the innermost repository that holds it. */
static const char *path_in_repository(struct arena *arena, int project, const char *path)
{
    const char *inside = path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        if (faccessat(project, arena_printf(arena, "%.*s/.git", (int)(slash - path), path), F_OK,
                      0) == 0)
            inside = slash + 1;
    return inside;
}

static int write_file(const struct workspace *workspace, const char *name, const char *text)
{
    input_act_as_task(workspace, true);
    AUTO_FD int file =
        openat(workspace->copies, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    input_act_as_task(workspace, false);
    return file < 0 ? -1 : fd_write_all(file, text, strlen(text));
}

int git_settings_write(struct arena *arena, const struct project *project,
                       const struct workspace *workspace, struct error *err)
{
    AUTO_BUFFER struct buffer settings = {0};
    AUTO_BUFFER struct buffer excludes = {0};
    AUTO_BUFFER struct buffer attributes = {0};
    buffer_puts(&settings, common_settings);
    append_masking_for(arena, project->path, &settings);
    LIST_EACH (dir, project->git_dirs)
        append_masking_for(arena, *dir, &settings);
    append_identity(arena, project, &settings);
    LIST_EACH (cover, project->covers) {
        if (cover->kind != COVER_HIDDEN || *cover->path == '/')
            continue;
        const char *pattern =
            exact_pattern(arena, path_in_repository(arena, project->dir, cover->path));
        buffer_printf(&excludes, "%s\n", pattern);
        append_quoted(&attributes, pattern);
        buffer_puts(&attributes, " filter=hidden\n");
    }
    if (write_file(workspace, PROJECT_GIT_SETTINGS, buffer_text(&settings)) < 0 ||
        write_file(workspace, MASKING, masking_settings) < 0 ||
        write_file(workspace, EXCLUDES, buffer_text(&excludes)) < 0 ||
        write_file(workspace, ATTRIBUTES, buffer_text(&attributes)) < 0)
        return error_errno(err, "cannot write the task's git settings");
    return 0;
}
