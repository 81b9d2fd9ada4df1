/* sealcell image import, ls and rm */
#include "base/fs/fd.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/files/image_store.h"
#include "runtime/state/state_dir.h"
#include "runtime/streams/signals.h"

static int import(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *entry = NULL;
    struct error err;
    AUTO_FD int signals = signals_open(&err);
    if (signals < 0 || state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        image_import(state_dir, invocation->operands.items[0], invocation->operands.items[1],
                     signals, &entry, &err) < 0)
        return cli_fail(invocation, &err);
    if (invocation->json)
        cli_print_json(entry);
    else
        cli_print_line(stdout, "%s@%s", cli_field(entry, "name"), cli_field(entry, "digest"));
    return EXIT_YES;
}

static int print_as_json(const char *key, json_t *entries)
{
    AUTO_JSON *reply = json_pack("{s:O}", key, entries);
    cli_print_json(reply);
    return EXIT_YES;
}

static int list(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *entries = NULL;
    struct error err;
    if (state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        image_list(state_dir, &entries, &err) < 0)
        return cli_fail(invocation, &err);
    if (invocation->json)
        return print_as_json("images", entries);
    printf("%-24s %12s  %-10s  %s\n", "IMAGE", "SIZE", "IMPORTED", "DIGEST");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        cli_print_line(stdout, "%-24s %8.1f MiB  %-10.10s  %s", cli_field(entry, "name"),
                       (double)json_get_integer(entry, "bytes") / (1024 * 1024),
                       cli_field(entry, "imported"), cli_field(entry, "digest"));
    }
    return EXIT_YES;
}

static int forget(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *entries = NULL;
    struct error err;
    if (state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        image_remove(state_dir, invocation->operands.items[0], &entries, &err) < 0) {
        int status = cli_fail(invocation, &err);
        return err.code == ERROR_UNKNOWN_IMAGE ? EXIT_NO : status;
    }
    if (invocation->json)
        return print_as_json("removed", entries);
    for (size_t i = 0; i < json_array_size(entries); i++)
        cli_print_line(stdout, "removed %s", cli_field(json_array_get(entries, i), "name"));
    return EXIT_YES;
}

static const struct command import_command = {
    .name = "import",
    .summary = "Verify an image and store it under a name",
    .operands = "NAME FILE",
    .fewest_operands = 2,
    .max_operands = 2,
    .details =
        "FILE is an OCI layout (a folder or a tar), what 'docker save' wrote, or a tar of a\n"
        "root filesystem.",
    .example = "sealcell image import tools:1.2 tools.tar",
    .run = import,
};

static const struct command list_command = {
    .name = "ls",
    .summary = "List the stored images",
    .example = "sealcell image ls",
    .run = list,
};

static const struct command remove_command = {
    .name = "rm",
    .summary = "Remove an image",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "Tasks that are running keep it. Exits 1 if there is no such image.",
    .example = "sealcell image rm tools:1.2",
    .run = forget,
};

const struct command image_command = {
    .name = "image",
    .summary = "Import, list and remove root filesystems for tasks",
    .example = "sealcell image import tools:1.2 tools.tar",
    .subcommands =
        (const struct command *const[]){&import_command, &list_command, &remove_command, NULL},
};
