/* `sealcell audit verify`. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "audit/format/saved_text.h"
#include "audit/format/timestamp.h"
#include "audit/verify/verify.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/fleet.h"
#include "programs/sealcell/audit/tenant.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/erase/unfinished.h"
#include "runtime/state/state_dir.h"

static int read_key(struct arena *arena, const char *given, struct verifier_key *key,
                    struct error *err)
{
    if (verifier_key_parse(given, key, err) == 0)
        return 0;
    if (strchr(given, '+') && access(given, F_OK) < 0)
        return error_context(err, "--key");
    const char *text = NULL;
    if (saved_text_read(arena, given, MAX_CHECKPOINT_SIZE, &text, err) < 0)
        return error_context(err, "--key");
    return verifier_key_parse(text, key, err) < 0 ? error_context(err, "--key %s", given) : 0;
}

static int check_receipt_options(const struct invocation *invocation, struct error *err)
{
    if (!option_value(invocation, "receipt"))
        return option_value(invocation, "artifacts") ? error_set(err, "--artifacts needs --receipt")
                                                     : 0;
    LIST_EACH (option, invocation->options)
        if (!text_equal(option->name, "receipt") && !text_equal(option->name, "artifacts") &&
            !text_equal(option->name, "key") && !text_equal(option->name, "json") &&
            !audit_is_trust_option(option->name))
            return error_set(err, "--%s is for a whole log, and does not go with --receipt",
                             option->name);
    return 0;
}

int audit_read_request(const struct invocation *invocation, struct verify_request *request,
                       struct error *err)
{
    const char *key_text = option_value(invocation, "key");
    const char *export = option_value(invocation, "export");
    struct verifier_key *key = arena_alloc(invocation->arena, sizeof *key);
    request->key = key_text ? key : NULL;
    request->is_archive = option_value(invocation, "archive");
    request->is_tenant_export = option_value(invocation, "tenant-export");
    if (request->is_tenant_export &&
        (export || request->is_archive || option_value(invocation, "checkpoint")))
        return error_set(err,
                         "--tenant-export verifies alone: it takes no other file or checkpoint");
    if (!export != !option_value(invocation, "checkpoint"))
        return error_set(err,
                         "--export and --checkpoint go together: only the checkpoint is signed");
    if (request->is_archive && export)
        return error_set(err, "to verify archives with an export, join them: "
                              "cat ARCHIVE... EXPORT | sealcell audit verify --export - ...");
    struct trust *trust = NULL;
    if ((key_text && read_key(invocation->arena, key_text, key, err) < 0) ||
        audit_read_trust(invocation, &trust, err) < 0 ||
        audit_choose_key(trust, &request->key, err) < 0)
        return -1;
    request->trust = trust;
    if (option_value(invocation, "receipt"))
        return 0;
    bool is_file = export || request->is_archive || request->is_tenant_export;
    if (audit_read_checkpoint(invocation, "checkpoint", &request->checkpoint, err) < 0 ||
        ((!is_file || !request->key) &&
         state_dir_path(invocation->arena, &request->state_dir, err) < 0))
        return -1;
    if (!is_file)
        return 0;
    const char *option = export ? "export" : request->is_archive ? "archive" : "tenant-export";
    request->export_fd = audit_open_input(invocation, option, err);
    return request->export_fd < 0 ? -1 : 0;
}

int audit_verify_request(const struct verify_request *request, struct verdict *out,
                         struct error *err)
{
    if (audit_verify(request, out, err) == 0)
        return 0;
    if (verify_request_is_for_file(request) && err->code == ERROR_NO_AUDIT_LOG)
        error_coded(err, ERROR_NO_AUDIT_LOG, "there is no local key to trust; pass --key");
    return -1;
}

json_t *audit_damage_as_json(const char *kind, uint64_t record, const char *message)
{
    return json_pack("{s:s, s:o, s:o}", "kind", kind, "record",
                     record == NO_RECORD ? json_null() : json_integer((json_int_t)record),
                     "message", json_message(message));
}

void audit_print_damage(const char *kind, uint64_t record, const char *message)
{
    if (record == NO_RECORD)
        cli_print_line(stdout, "NOT VERIFIED (%s): %s", kind, message);
    else
        cli_print_line(stdout, "NOT VERIFIED (%s) at record %" PRIu64 ": %s", kind, record,
                       message);
}

json_t *audit_verdict_as_json(const struct verdict *verdict, bool is_sound)
{
    json_t *reply =
        json_pack("{s:b, s:o, s:n}", "verified", is_sound, "key",
                  verdict->key.name[0] ? key_to_json(&verdict->key) : json_null(), "damage");
    if (verdict->damage != DAMAGE_NONE)
        json_object_set_new(reply, "damage",
                            audit_damage_as_json(damage_name(verdict->damage), verdict->bad_record,
                                                 verdict->problem.message));
    witnessed_add_to_json(&verdict->witnessed, reply);
    if (!is_sound)
        return reply;
    bool is_tenants = verdict->tenant_export.tenant.length > 0;
    uint64_t records = is_tenants ? verdict->tenant_export.records : verdict->records;
    json_object_set_new(reply, "records", json_integer((json_int_t)records));
    if (is_tenants)
        json_object_set_new(reply, "tenant_export", audit_tenant_export_as_json(verdict));
    else if (verdict->archived > 0)
        json_object_set_new(reply, "archived", json_integer((json_int_t)verdict->archived));
    const struct backward_times *backward = &verdict->backward_times;
    if (backward->count > 0)
        json_object_set_new(reply, "backward_times",
                            json_pack("{s:I, s:I}", "count", (json_int_t)backward->count, "record",
                                      (json_int_t)backward->first_record));
    json_object_set_new(reply, "tasks", json_integer((json_int_t)verdict->tasks));
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++)
        json_object_set_new(reply, concern_name(concern),
                            json_pack("{s:I, s:O}", "count",
                                      (json_int_t)verdict->concerns[concern].count, "tasks",
                                      verdict->concerns[concern].newest));
    json_object_set_new(reply, "erasures", erasures_to_json(&verdict->erasures));
    return reply;
}

static void print_json(const struct verify_request *request, const struct verdict *verdict)
{
    AUTO_JSON *reply = audit_verdict_as_json(verdict, verdict->damage == DAMAGE_NONE);
    json_object_set_new(reply, "trusted_local_key", json_boolean(!request->key));
    cli_print_json(reply);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_concern(enum concern concern, const struct task_list *list, const char *node)
{
    size_t listed = json_array_size(list->newest);
    if (list->count > 0)
        cli_print_line(stdout, "%" PRIu64 " %s task%s%s%s:", list->count, concern_name(concern),
                       plural(list->count), node ? " on " : "", node ? node : "");
    for (size_t i = 0; i < listed; i++) {
        const json_t *task = json_array_get(list->newest, i);
        const char *tenant = json_get_string(task, "tenant");
        bool usual = text_equal(tenant, "default");
        cli_print_line(stdout, "  %s (%s%s%s)", json_get_string(task, "task"),
                       json_get_string(task, "state"), usual ? "" : ", tenant ",
                       usual ? "" : tenant);
    }
    if (list->count > listed)
        printf("  and %" PRIu64 " more; see 'sealcell audit log'\n", list->count - listed);
}

const char *audit_backward_times_note(struct arena *arena, const struct verdict *verdict)
{
    const struct backward_times *backward = &verdict->backward_times;
    if (backward->count == 0)
        return NULL;
    return arena_printf(arena,
                        "times run backwards at %" PRIu64 " record%s, first at record %" PRIu64
                        " by %.9g s, so the host's clock was set back",
                        backward->count, plural(backward->count), backward->first_record,
                        (double)backward->first_microseconds / MICROSECONDS_A_SECOND);
}

void audit_print_concerns(const struct verdict *verdict, const char *node)
{
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++)
        print_concern(concern, &verdict->concerns[concern], node);
    audit_print_erasures(&verdict->erasures, node);
}

static void print_text(const struct verify_request *request, const struct verdict *verdict)
{
    AUTO_BUFFER struct buffer key = {0};
    if (verdict->key.name[0])
        verifier_key_format(&verdict->key, &key);
    if (verdict->damage == DAMAGE_NONE)
        printf("Verified %" PRIu64 " record%s of %" PRIu64 " task%s.%s\n",
               verdict_records_read(verdict), plural(verdict_records_read(verdict)), verdict->tasks,
               plural(verdict->tasks),
               request->since ? " The log extends the earlier checkpoint." : "");
    else
        audit_print_damage(damage_name(verdict->damage), verdict->bad_record,
                           verdict->problem.message);
    if (key.data)
        cli_print_line(stdout, "Key: %s", key.data);
    audit_print_witnessed(&verdict->witnessed);
    if (verdict->damage != DAMAGE_NONE)
        return;
    if (request->is_tenant_export)
        audit_print_tenant_export_notes(verdict);
    else if (verdict->archived > 0)
        printf("Records 0 to %" PRIu64 " are archived elsewhere, and were not checked here.\n",
               verdict->archived - 1);
    if (!request->key)
        puts("This trusted the local key; pass --key to use a copy kept elsewhere.");
    AUTO_ARENA struct arena arena = {0};
    const char *backward = audit_backward_times_note(&arena, verdict);
    if (backward)
        printf("Notice: %s.\n", backward);
    audit_print_concerns(verdict, NULL);
}

/* The verdict lists an erasure as soon as it is recorded, which is before its text is gone. */
static void warn_of_unfinished_erasures(struct arena *arena, const char *state_dir)
{
    string_list sentences = unfinished_erasures_describe(arena, state_dir);
    LIST_EACH (sentence, sentences)
        cli_print_line(stderr, "sealcell: %s", *sentence);
}

static int run_verify(const struct invocation *invocation)
{
    struct verify_request request = {.export_fd = -1};
    struct error err;
    if (audit_wants_fleet(invocation))
        return audit_verify_fleet(invocation);
    if (check_receipt_options(invocation, &err) < 0 ||
        audit_read_checkpoint(invocation, "since", &request.since, &err) < 0 ||
        audit_read_request(invocation, &request, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    if (option_value(invocation, "receipt"))
        return audit_verify_receipt(invocation, &request);
    AUTO_VERDICT struct verdict verdict = {0};
    int result = audit_verify_request(&request, &verdict, &err);
    fd_close(&request.export_fd);
    if (result < 0)
        return cli_fail(invocation, &err);
    (invocation->json ? print_json : print_text)(&request, &verdict);
    if (request.state_dir)
        warn_of_unfinished_erasures(invocation->arena, request.state_dir);
    return verdict.damage == DAMAGE_NONE ? EXIT_YES : EXIT_NO;
}

const struct command audit_verify_command = {
    .name = "verify",
    .summary = "Check that the log is whole, signed, and has a legal lifecycle for each task",
    .details = "Exits 0 if so, 1 on damage, and 2 if it could not tell. With --key, an export\n"
               "or a receipt needs no state folder. With --fleet, it checks every node's log, and\n"
               "--since takes an earlier such folder, of which only the checkpoints are read.\n"
               "Without --trust, witnesses' cosignatures are ignored.",
    .example = "sealcell audit verify --key key.txt --since checkpoint.txt",
    .options =
        (const struct option_spec[]){
            {"key", "VKEY", "the public key to trust, or a file of it (default: the local key)"},
            {"since", "CHECKPOINT", "require that the log extends the checkpoint in this file"},
            {"export", "FILE", "verify this export ('-' for stdin) instead of the local log"},
            {"checkpoint", "FILE", "the checkpoint that signs the export"},
            {"archive", "FILE", "verify this archive ('-' for stdin), which needs no checkpoint"},
            {"tenant-export", "FILE", "verify this export of one tenant ('-' for stdin) instead"},
            {"receipt", "FILE", "verify this receipt or envelope ('-' for stdin) instead"},
            {"artifacts", "DIR", "require that this folder holds just the receipt's artifacts"},
            TRUST_OPTIONS,
            FLEET_OPTIONS,
            {0},
        },
    .run = run_verify,
};
