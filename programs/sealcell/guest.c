/* sealcell guest build, show and rm */
#include "backends/microvm/parts.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/image/store.h"
#include "runtime/state/state_dir.h"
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
    const json_t *image = json_object_get(guest, "image");
    if (image)
        cli_print_line(stdout, "image     %s (%s)", cli_field(image, "digest"),
                       cli_field(image, "name"));
    else
        cli_print_line(stdout, "packages  the shell tools, python3%s%s",
                       packages.length ? ", and" : "", buffer_text(&packages));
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
    json_object_del(details, "env");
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

static int read_request(const struct invocation *invocation, struct parts_request *out,
                        struct error *err)
{
    static const char *const paths[] = {"kernel", "modules", "kernel-config"};
    const char *image = option_value(invocation, "image");
    const char *state_dir;
    *out = (struct parts_request){.packages = option_values(invocation, "package"),
                                  .kernel = option_value(invocation, "kernel"),
                                  .modules = option_value(invocation, "modules"),
                                  .kernel_config = option_value(invocation, "kernel-config")};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (text_equal(option_value(invocation, paths[i]), ""))
            return error_coded(err, ERROR_INVALID_USAGE, "--%s needs a path", paths[i]);
    if (!out->kernel && (out->modules || out->kernel_config))
        return error_coded(err, ERROR_INVALID_USAGE, "--modules and --kernel-config need --kernel");
    if (!image)
        return 0;
    if (out->packages.count > 0)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "--package cannot add to an --image; install it in the image");
    if (state_dir_prepare(invocation->arena, &state_dir, err) < 0)
        return -1;
    out->image = image_open(invocation->arena, state_dir, image, err);
    return out->image ? 0 : -1;
}

static int build(const struct invocation *invocation)
{
    struct parts_request request;
    struct error err;
    bool changed;
    if (read_request(invocation, &request, &err) < 0)
        return cli_fail(invocation, &err);
    AUTO_FD int image_pin = request.image ? request.image->dir : -1;
    AUTO_FD int signals = signals_open(&err);
    if (signals < 0 || parts_build(invocation->arena, &request, signals, &changed, &err) < 0)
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
    .summary = "Assemble the guest from this distribution's packages, or bring it up to date",
    .details = "It installs nothing, and needs no privileges. The guest is kept in\n"
               "$SEALCELL_CACHE, or else in ~/.cache/sealcell.",
    .example = "sealcell guest build --package gcc --package make",
    .options =
        (const struct option_spec[]){
            {"package", "NAME", "Add this to the shell tools and python3", .repeatable = true},
            {"image", "NAME", "Take the root from this imported image, not from packages"},
            {"kernel", "FILE", "Boot this bzImage, not the distribution's kernel"},
            {"modules", "DIR", "Its modules, if not in /lib/modules/RELEASE"},
            {"kernel-config", "FILE", "Its configuration, if not config-RELEASE beside it"},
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
