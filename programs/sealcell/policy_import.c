/* sealcell policy import */
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/import/import.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"

static void print_json(const struct imported *imported)
{
    json_t *notes = json_array();
    LIST_EACH (note, imported->notes)
        json_array_append_new(notes, json_pack("{s:s, s:o}", "kind", note->kind, "message",
                                               json_message(note->message)));
    AUTO_JSON *reply = json_pack("{s:o, s:o}", "policy", json_text(imported->text), "notes", notes);
    cli_print_json(reply);
}

static int import(const struct invocation *invocation)
{
    const char *path = invocation->operands.items[0];
    bool is_stdin = text_equal(path, "-");
    const char *name = is_stdin ? "stdin" : path;
    AUTO_BUFFER struct buffer bytes = {0};
    struct error err;
    if ((is_stdin ? fd_read_named(STDIN_FILENO, name, MAX_PROFILE_SIZE, &bytes, &err)
                  : file_read(AT_FDCWD, path, MAX_PROFILE_SIZE, &bytes, &err)) < 0) {
        error_classify(&err, ERROR_UNREADABLE);
        return cli_fail(invocation, &err);
    }
    struct imported imported;
    if (import_seccomp(invocation->arena, path_basename(name), &bytes, &imported, &err) < 0) {
        error_context(&err, "cannot import %s", name);
        error_classify(&err, ERROR_INVALID_PROFILE);
        cli_fail(invocation, &err);
        return EXIT_NO;
    }
    if (invocation->json) {
        print_json(&imported);
        return EXIT_YES;
    }
    cli_print_document(imported.text);
    LIST_EACH (note, imported.notes)
        cli_print_line(stderr, "%s: %s: %s", name, note->kind, note->message);
    return EXIT_YES;
}

const struct command policy_import_command = {
    .name = "import",
    .summary = "Print a policy for a Docker or OCI seccomp profile",
    .operands = "FILE",
    .fewest_operands = 1,
    .max_operands = 1,
    .details =
        "FILE is a profile, an OCI config.json, or - for stdin. Conflicts, and whatever cannot\n"
        "be carried over, go to stderr and into comments. Exits 1 if it cannot be imported.\n"

        "--json gives policy and up to 200 notes, or the error invalid_profile.",
    .example = "sealcell policy import seccomp.json",
    .run = import,
};
