/* `sealcell audit policy` */
#include "programs/sealcell/audit/policy.h"

#include <fcntl.h>

#include "audit/receipt/receipt.h"
#include "base/fs/fd.h"
#include "base/fs/text_file.h"
#include "compiler/decompile/decompile.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/cli/output.h"

static int search_receipt(const char *path, struct snapshot_search *search, struct error *err)
{
    AUTO_BUFFER struct buffer file = {0};
    if (file_read(AT_FDCWD, path, MAX_RECEIPT_SIZE, &file, err) < 0) {
        error_context(err, "--receipt");
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    text_file_decode(&file);
    return snapshot_search_receipt(search, &file, err) < 0
               ? error_context(err, "--receipt %s", path)
               : 0;
}

static int search_tenant_export(const char *path, struct snapshot_search *search, struct error *err)
{
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        error_errno(err, "--tenant-export: cannot read %s", path);
        return error_classify(err, ERROR_INVALID_USAGE);
    }
    return snapshot_search_tenant_export(search, fd, err) < 0
               ? error_context(err, "--tenant-export %s", path)
               : 0;
}

static int search_local_log(const struct invocation *invocation, struct snapshot_search *search,
                            struct error *err)
{
    AUTO_STORE struct store store = {0};
    if (audit_open_store(invocation, &store, err) < 0)
        return err->code == ERROR_NO_AUDIT_LOG
                   ? error_remedy(err, "a receipt or a tenant's export holds policies too")
                   : -1;
    return snapshot_search_store(search, &store, err);
}

static bool has_source_files(const struct invocation *invocation)
{
    return option_value(invocation, "receipt") || option_value(invocation, "tenant-export");
}

int audit_find_snapshot(const struct invocation *invocation, struct snapshot_search *search,
                        struct error *err)
{
    bool has_files = has_source_files(invocation);
    string_list receipts = option_values(invocation, "receipt");
    LIST_EACH (path, receipts)
        if (search_receipt(*path, search, err) < 0)
            return -1;
    string_list exports = option_values(invocation, "tenant-export");
    LIST_EACH (path, exports)
        if (search_tenant_export(*path, search, err) < 0)
            return -1;
    if (!has_files && search_local_log(invocation, search, err) < 0)
        return -1;
    if (*search->digest)
        return 0;
    return error_coded(err, ERROR_UNKNOWN_POLICY, "%s has no policy%s%s",
                       has_files ? "what was given" : "the log",
                       *search->prefix ? " whose digest starts with " : "", search->prefix);
}

static int read_digest(const struct invocation *invocation, struct snapshot_search *search,
                       struct error *err)
{
    if (invocation->operands.count == 0 && has_source_files(invocation))
        return 0;
    if (invocation->operands.count > 0 &&
        snapshot_search_for(search, invocation->operands.items[0]))
        return 0;
    error_coded(err, ERROR_INVALID_USAGE, "give the first %d or more digits of a policy's SHA-256",
                SHORTEST_DIGEST_PREFIX);
    return error_remedy(err, "'sealcell audit show TASK' prints a task's");
}

static int print_policy(const struct invocation *invocation, const struct snapshot_search *search)
{
    struct decompiled decompiled = {0};
    struct error err;
    const char *snapshot = buffer_text(&search->body);
    if (option_value(invocation, "snapshot") && !invocation->json) {
        cli_print_document(snapshot);
        return EXIT_YES;
    }
    int result = policy_decompile(invocation->arena, snapshot, &decompiled, &err);
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:s, s:o, s:o}", "sha256", search->digest, "snapshot",
                                     json_text(snapshot), "text", json_text(decompiled.text));
        cli_print_json(reply);
    } else if (result < 0) {
        error_remedy(&err, "--snapshot prints it as it is stored");
        return cli_fail(invocation, &err);
    } else {
        cli_print_document(decompiled.text);
    }
    return EXIT_YES;
}

static int run_policy(const struct invocation *invocation)
{
    AUTO_SNAPSHOT_SEARCH struct snapshot_search search = {0};
    struct error err;
    if (read_digest(invocation, &search, &err) == 0 &&
        audit_find_snapshot(invocation, &search, &err) == 0)
        return print_policy(invocation, &search);
    int status = cli_fail(invocation, &err);
    return err.code == ERROR_UNKNOWN_POLICY ? EXIT_NO : status;
}

const struct command audit_policy_command = {
    .name = "policy",
    .summary = "Print a policy that tasks ran under, by its digest",
    .operands = "[DIGEST]",
    .max_operands = 1,
    .details =
        "DIGEST is 8 or more digits of its SHA-256. A file with only one policy needs none.\n"
        "The text has every rule, inherited ones too. Exits 1 if there is no such policy.\n"
        "With --json it prints {sha256, snapshot, text}.",
    .example = "sealcell audit policy 79fed80c27c8",
    .options =
        (const struct option_spec[]){
            {"snapshot", NULL, "print the exact JSON that has this digest"},
            SNAPSHOT_SOURCE_OPTIONS,
            {0},
        },
    .run = run_policy,
};
