#include "programs/sealcell/audit/tenant.h"

#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "audit/tenant/export.h"
#include "base/fs/fd.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"
#include "runtime/shipping/witnesses.h"
#include "runtime/state/state_dir.h"

static bool is_complete(const struct tenant_totals *totals)
{
    return totals->omitted == 0 && totals->numbered_from == 0;
}

json_t *audit_tenant_export_as_json(const struct verdict *verdict)
{
    const struct tenant_totals *totals = &verdict->tenant_export;
    return json_pack("{s:o, s:s, s:I, s:b, s:I, s:I, s:I}", "tenant",
                     json_message(totals->tenant.data), "time", totals->time.data, "size",
                     (json_int_t)verdict->records, "complete", is_complete(totals), "omitted",
                     (json_int_t)totals->omitted, "numbered_from",
                     (json_int_t)totals->numbered_from, "archived", (json_int_t)verdict->archived);
}

string_list audit_tenant_export_notes(struct arena *arena, const struct verdict *verdict)
{
    const struct tenant_totals *totals = &verdict->tenant_export;
    uint64_t complete_from = MAX(totals->numbered_from, totals->omitted ? verdict->archived : 0);
    string_list notes = {0};
    LIST_PUSH(arena, notes,
              arena_printf(
                  arena, "The export has every record of tenant %s%s up to %s.",
                  totals->tenant.data,
                  complete_from ? arena_printf(arena, " from record %" PRIu64, complete_from) : "",
                  totals->time.data));
    if (totals->omitted > 0)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "It leaves out %" PRIu64 " of the tenant's records, which are "
                               "archived; an export made with --archive has them.",
                               totals->omitted));
    if (totals->numbered_from > 0)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "Before record %" PRIu64 " an older sealcell wrote records without "
                               "numbers, so the export cannot show that it has all of those.",
                               totals->numbered_from));
    if (totals->numbered_from > 0 && verdict->archived > 0)
        LIST_PUSH(arena, notes,
                  arena_printf(arena,
                               "It leaves out any that were archived before record %" PRIu64 ".",
                               verdict->archived));
    return notes;
}

void audit_print_tenant_export_notes(const struct verdict *verdict)
{
    AUTO_ARENA struct arena arena = {0};
    string_list notes = audit_tenant_export_notes(&arena, verdict);
    LIST_EACH (note, notes)
        cli_print_line(stdout, "%s", *note);
}

static int write_piece(void *context, const char *bytes, size_t length, struct error *err)
{
    (void)context;
    return fd_write_all(STDOUT_FILENO, bytes, length) < 0
               ? error_errno(err, "cannot write the export")
               : 0;
}

struct export_witnesses {
    struct shipping shipping;
    bool are_required; /* by --trust; the setting alone never keeps a tenant from its records */
};

static int ask_witnesses(void *context, struct error *err)
{
    const struct export_witnesses *witnesses = context;
    struct shipment shipment;
    if (shipping_run(&witnesses->shipping, &shipment, err) == 0)
        return 0;
    if (witnesses->are_required)
        return error_classify(err, ERROR_SHIPPING_FAILED);
    cli_print_line(stderr, "sealcell: the export is not witnessed: %s", err->message);
    return 0;
}

static int read_witnesses(const struct invocation *invocation, struct export_witnesses *out,
                          struct tenant_export_request *request, struct error *err)
{
    const char *path = option_value(invocation, "trust");
    struct trust_policy policy;
    if (!path && !shipping_is_configured(DESTINATION_WITNESSES))
        return 0;
    out->are_required = path;
    request->after_commit = ask_witnesses;
    request->context = out;
    if (shipping_configure(invocation->arena, DESTINATION_WITNESSES, path, &out->shipping, err) < 0)
        return -1;
    return path ? witnesses_read(&out->shipping, &policy, err) : 0;
}

static int check_options(const struct invocation *invocation, struct error *err)
{
    if (!option_value(invocation, "tenant"))
        return error_coded(err, ERROR_INVALID_USAGE, "--%s needs --tenant",
                           option_value(invocation, "trust") ? "trust" : "archive");
    if (option_value(invocation, "up-to"))
        return error_coded(
            err, ERROR_INVALID_USAGE,
            "--up-to does not go with --tenant, whose export has its own checkpoint");
    if (invocation->json)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "--json does not go with --tenant, whose export is JSON Lines");
    return 0;
}

int audit_export_tenant(const struct invocation *invocation)
{
    AUTO_VERDICT struct verdict verdict = {0};
    AUTO_JSON *caller = json_pack("{s:I}", "uid", (json_int_t)getuid());
    struct tenant_export_request request = {
        .caller = caller, .archives = option_values(invocation, "archive"), .write = write_piece};
    struct export_witnesses witnesses;
    struct error err;
    if (check_options(invocation, &err) < 0 ||
        !(request.tenant = read_tenant_flag(invocation, &err)) ||
        state_dir_path(invocation->arena, &request.state_dir, &err) < 0 ||
        read_witnesses(invocation, &witnesses, &request, &err) < 0 ||
        tenant_export(&request, &verdict, &err) < 0)
        return cli_fail(invocation, &err);
    string_list notes = audit_tenant_export_notes(invocation->arena, &verdict);
    if (!is_complete(&verdict.tenant_export)) {
        LIST_EACH (note, notes)
            cli_print_line(stderr, "sealcell: %s", *note);
    } else if (verdict.tasks == 0) {
        cli_print_line(stderr, "sealcell: the log has no task of tenant '%s'", request.tenant);
    }
    return EXIT_YES;
}
