/* sealcell guest build, show and rm */
#include "backends/microvm/parts.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/streams/signals.h"

static void print_guest(const json_t *guest)
{
    AUTO_BUFFER struct buffer packages = {0};
    const json_t *names = json_object_get(guest, "packages");
    for (size_t i = 0; i < json_array_size(names); i++)
        buffer_printf(&packages, " %s", json_string_value(json_array_get(names, i)));
    cli_print_line(stdout, "folder    %s", cli_field(guest, "folder"));
    cli_print_line(stdout, "built     %s", cli_field(guest, "built"));
    cli_print_line(stdout, "kernel    %s (%s)", cli_field(guest, "kernel_digest"),
                   cli_field(guest, "kernel_release"));
    cli_print_line(stdout, "root      %s (%.0f MiB)", cli_field(guest, "root_digest"),
                   (double)json_get_integer(guest, "root_bytes") / (1024 * 1024));
    cli_print_line(stdout, "packages  the shell tools, python3%s%s", packages.length ? ", and" : "",
                   buffer_text(&packages));
}

/* `changed` is NULL unless a build has just ended. */
static int describe(const struct invocation *invocation, const bool *changed)
{
    AUTO_CACHE_ENTRY struct cache_entry guest = CACHE_ENTRY_NONE;
    struct error err;
    if (parts_open(invocation->arena, &guest, &err) < 0) {
        int status = cli_fail(invocation, &err);
        return err.code == ERROR_NO_GUEST ? EXIT_NO : status;
    }
    json_t *details = guest.details;
    json_object_set_new(details, "folder", json_text(guest.path));
    json_object_set(details, "root_bytes",
                    json_object_get(json_object_get(details, "sizes"), PART_ROOT));
    json_object_del(details, "sizes");
    if (changed)
        json_object_set_new(details, "changed", json_boolean(*changed));
    if (invocation->json)
        cli_print_json(details);
    else if (changed && !*changed)
        puts("The guest is up to date.");
    else
        print_guest(details);
    return EXIT_YES;
}

static int build(const struct invocation *invocation)
{
    struct error err;
    bool changed;
    AUTO_FD int signals = signals_open(&err);
    if (signals < 0 || parts_build(invocation->arena, option_values(invocation, "package"), signals,
                                   &changed, &err) < 0)
        return cli_fail(invocation, &err);
    return describe(invocation, &changed);
}

static int show(const struct invocation *invocation)
{
    return describe(invocation, NULL);
}

static int forget(const struct invocation *invocation)
{
    struct error err;
    bool keeps_guest = option_value(invocation, "snapshots") != NULL;
    if (parts_remove(invocation->arena, keeps_guest, &err) < 0)
        return cli_fail(invocation, &err);
    AUTO_JSON *reply = json_pack("{s:s}", "removed", keeps_guest ? "snapshots" : "guest");
    if (invocation->json)
        cli_print_json(reply);
    else
        printf("removed the %s\n", cli_field(reply, "removed"));
    return EXIT_YES;
}

static const struct command build_command = {
    .name = "build",
    .summary = "Assemble the guest from Debian's packages, or bring it up to date",
    .details = "It installs nothing, and needs no privileges. The guest is kept in\n"
               "$SEALCELL_CACHE, or else in ~/.cache/sealcell.",
    .example = "sealcell guest build --package gcc --package make",
    .options =
        (const struct option_spec[]){
            {"package", "NAME", "Add this to the shell tools and python3", .repeatable = true},
            {NULL},
        },
    .run = build,
};

static const struct command show_command = {
    .name = "show",
    .summary = "Show the guest's kernel, root and packages",
    .details = "Exits 1 if there is no guest.",
    .example = "sealcell guest show",
    .run = show,
};

static const struct command remove_command = {
    .name = "rm",
    .summary = "Remove the guest and its snapshots",
    .details = "Tasks that are running keep what they use.",
    .example = "sealcell guest rm",
    .options =
        (const struct option_spec[]){
            {"snapshots", NULL, "Keep the guest; forget its snapshots, and whether KVM works"},
            {NULL},
        },
    .run = forget,
};

const struct command guest_command = {
    .name = "guest",
    .summary = "Build, show and remove what the microvm backend boots",
    .example = "sealcell guest build",
    .subcommands =
        (const struct command *const[]){&build_command, &show_command, &remove_command, NULL},
};
