/* sealcell policy fmt */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/publish.h"
#include "policy-lang/format.h"
#include "policy-lang/profiles.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"

/* The old file stays until the new one is whole and on disk. */
static int rewrite(const char *name, const char *text, struct error *err)
{
    AUTO_FREE char *path = realpath(name, NULL);
    struct stat old;
    if (!path || stat(path, &old) < 0 || access(path, W_OK) < 0)
        return error_errno(err, "cannot rewrite %s", name);
    if (!S_ISREG(old.st_mode))
        return error_set(err, "cannot rewrite %s: it is not a regular file", name);
    const struct publish_options options = {.temp_name = ".sealcell-fmt-XXXXXX", .sync_file = true};
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, AT_FDCWD, path, options) < 0 ||
        fd_write_all(file.fd, text, strlen(text)) < 0 ||
        fchown(file.fd, old.st_uid, old.st_gid) < 0 ||
        fchmod(file.fd, old.st_mode & ALLPERMS) < 0 || publish_commit(&file) < 0)
        return error_errno(err, "cannot rewrite %s", name);
    return 0;
}

static int read_text(const struct invocation *invocation, const char *name, struct buffer *bytes,
                     struct error *err)
{
    const struct profile *profile =
        profile_named(name) ? profile_named(name) : fragment_named(name);
    if (text_equal(name, "-"))
        return fd_read_named(STDIN_FILENO, "stdin", MAX_POLICY_SIZE, bytes, err);
    if (!profile || option_value(invocation, "write") || access(name, F_OK) == 0)
        return file_read(AT_FDCWD, name, MAX_POLICY_SIZE, bytes, err);
    buffer_puts(bytes, profile->text);
    return 0;
}

struct fmt_outcome {
    const char *text; /* NULL after an error */
    bool differs;
};

static int format_file(const struct invocation *invocation, const char *name,
                       struct fmt_outcome *outcome, struct diagnostics *diags)
{
    struct arena *arena = diags->arena;
    AUTO_BUFFER struct buffer bytes = {0};
    struct error err;
    if (read_text(invocation, name, &bytes, &err) == 0) {
        outcome->text = policy_format(arena, name, buffer_text(&bytes), bytes.length, diags);
        if (!outcome->text)
            return EXIT_CANNOT_TELL;
        outcome->differs = !text_equal(outcome->text, buffer_text(&bytes));
        if (outcome->differs && option_value(invocation, "check"))
            return EXIT_NO;
        if (!outcome->differs || !option_value(invocation, "write") ||
            rewrite(name, outcome->text, &err) == 0)
            return EXIT_YES;
    }
    diagnostics_error(diags, (struct span){0}, "%s", err.message);
    return EXIT_CANNOT_TELL;
}

static int format_and_report(const struct invocation *invocation, const char *name, json_t *files)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct fmt_outcome outcome = {0};
    int status = format_file(invocation, name, &outcome, &diags);
    bool writes = option_value(invocation, "write");
    const char *shown = writes || option_value(invocation, "check") ? NULL : outcome.text;
    if (invocation->json) {
        json_array_append_new(
            files, json_pack("{s:o, s:o, s:b, s:o, s:o}", "file", json_text(name), "formatted",
                             outcome.text ? json_boolean(!outcome.differs) : json_null(),
                             "rewritten", writes && outcome.differs && status == EXIT_YES, "text",
                             json_text(shown), "diagnostics", diagnostics_to_json(&diags)));
        return status;
    }
    AUTO_BUFFER struct buffer report = {0};
    diagnostics_render(&diags, cli_wants_colour(stderr), &report);
    fputs(buffer_text(&report), stderr);
    if (shown)
        cli_print_document(shown);
    if (status == EXIT_NO)
        cli_print_line(stdout, "%s: not formatted", name);
    return status;
}

static int check_usage(const struct invocation *invocation, struct error *err)
{
    if (!option_value(invocation, "write"))
        return 0;
    if (option_value(invocation, "check"))
        return error_coded(err, ERROR_INVALID_USAGE, "give --write or --check, not both");
    LIST_EACH (name, invocation->operands)
        if (text_equal(*name, "-"))
            return error_coded(err, ERROR_INVALID_USAGE,
                               "--write cannot rewrite stdin; name a file");
    return 0;
}

static int format(const struct invocation *invocation)
{
    struct error err;
    if (check_usage(invocation, &err) < 0)
        return cli_fail(invocation, &err);
    AUTO_JSON *reply = json_pack("{s:[]}", "files");
    int worst = EXIT_YES;
    LIST_EACH (name, invocation->operands) {
        int status = format_and_report(invocation, *name, json_object_get(reply, "files"));
        worst = status > worst ? status : worst;
    }
    if (invocation->json)
        cli_print_json(reply);
    return worst;
}

const struct command policy_fmt_command = {
    .name = "fmt",
    .summary = "Print policies in the canonical layout, with their comments",
    .operands = "POLICY...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .details =
        "POLICY is a file, a built-in profile, or - for stdin. One that cannot be read, parsed\n"
        "or rewritten is left as it is, and the exit status is 2.\n"
        "A file wins over a built-in name. --write follows a symlink; other hard links keep the\n"
        "old text. --json gives files, each with file, formatted, rewritten, text and diagnostics.",
    .example = "sealcell policy fmt --check examples/policies/build.policy",
    .options =
        (const struct option_spec[]){
            {"write", NULL, "rewrite the files instead; also -w", .short_form = "-w"},
            {"check", NULL, "only name the files that would change, and exit 1 if any would"},
            {0},
        },
    .run = format,
};
