/* sealcell image pull, import, ls and rm */
#include "base/fs/fd.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/image_build.h"
#include "runtime/image/import.h"
#include "runtime/image/pull.h"
#include "runtime/image/store.h"
#include "runtime/state/state_dir.h"
#include "runtime/streams/signals.h"

/* Lets a shell's loop end at Ctrl-C: see signals_pass_on_interrupt. */
static int fail_and_note_signal(const struct invocation *invocation, int *signals,
                                const struct error *err)
{
    signals_close(signals);
    return cli_fail(invocation, err);
}

static int pull(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *entry = NULL;
    struct error err;
    AUTO_FD int signals = signals_open(&err);
    const struct image_pull request = {.reference = invocation->operands.items[0],
                                       .name = option_value(invocation, "name"),
                                       .auth_file = option_value(invocation, "authfile"),
                                       .cert_dir = option_value(invocation, "cert-dir"),
                                       .is_insecure = option_value(invocation, "insecure"),
                                       .interrupt = signals};
    if (signals < 0 || state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        image_pull(state_dir, &request, &entry, &err) < 0)
        return fail_and_note_signal(invocation, &signals, &err);
    if (invocation->json)
        cli_print_json(entry);
    else
        cli_print_line(stdout, "%s@%s", cli_field(entry, "name"),
                       cli_field(json_object_get(entry, "origin"), "digest"));
    return EXIT_YES;
}

static int import(const struct invocation *invocation)
{
    const char *state_dir;
    AUTO_JSON *entry = NULL;
    struct error err;
    AUTO_FD int signals = signals_open(&err);
    if (signals < 0 || state_dir_prepare(invocation->arena, &state_dir, &err) < 0 ||
        image_import(state_dir, invocation->operands.items[0], invocation->operands.items[1],
                     signals, &entry, &err) < 0)
        return fail_and_note_signal(invocation, &signals, &err);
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

static const struct command pull_command = {
    .name = "pull",
    .summary = "Fetch an image from a registry, verify it and store it",
    .operands = "REFERENCE",
    .fewest_operands = 1,
    .max_operands = 1,
    .details =
        "REFERENCE is [HOST/]NAME[:TAG], perhaps with @sha256:DIGEST. It needs skopeo, and uses\n"
        "the logins of 'skopeo login' and 'docker login'. It prints the name with its pin.",
    .example = "sealcell image pull example.org/tools:1.2",
    .options =
        (const struct option_spec[]){
            {"name", "NAME", "store it under this name, and not the reference's"},
            {"authfile", "FILE", "take the registry's login from this file"},
            {"cert-dir", "DIR", "trust the *.crt files here, and offer its *.cert and *.key"},
            {"insecure", NULL, "accept plain HTTP, and any certificate"},
            {0}},
    .run = pull,
};

static const struct command import_command = {
    .name = "import",
    .summary = "Verify an image and store it under a name",
    .operands = "NAME FILE",
    .fewest_operands = 2,
    .max_operands = 2,
    .details =
        "FILE is an OCI layout (a folder or a tar), what 'docker save' wrote, or a tar of a\n"
        "root filesystem. Tars and layers may be compressed with gzip, xz, zstd or bzip2. From an\n"
        "index, it takes this machine's platform. It prints NAME@sha256:DIGEST.",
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
    .summary = "Pull, import, build, list and remove root filesystems for tasks",
    .example = "sealcell image import tools:1.2 tools.tar",
    .subcommands =
        (const struct command *const[]){&pull_command, &import_command, &image_build_command,
                                        &list_command, &remove_command, NULL},
};
