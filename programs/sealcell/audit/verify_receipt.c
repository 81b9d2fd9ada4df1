/* `sealcell audit verify --receipt`. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "audit/receipt/check.h"
#include "audit/receipt/files.h"
#include "audit/receipt/make.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"

struct findings {
    const struct receipt_verdict *verdict;
    const struct file_match *files; /* NULL unless they were compared */
    const char *key;
    bool trusted_local_key;
};

static int verify_by_store(const struct invocation *invocation, const struct buffer *file,
                           struct verifier_key *key, struct receipt_verdict *verdict,
                           struct error *err)
{
    AUTO_STORE struct store store = {0};
    if (audit_open_store(invocation, &store, err) < 0)
        return err->code == ERROR_NO_AUDIT_LOG
                   ? error_coded(err, ERROR_NO_AUDIT_LOG,
                                 "there is no local key to trust; pass --key")
                   : -1;
    if (receipt_local_key(&store, key, err) < 0 ||
        receipt_verify(buffer_text(file), file->length, key, verdict, err) < 0)
        return -1;
    if (!verdict->is_genuine)
        return 0;
    const struct checkpoint *checkpoint = &verdict->checkpoint;
    int vouches =
        store_vouches_for(&store, &verdict->signer, checkpoint->size, &checkpoint->root, err);
    if (vouches == 0) {
        verdict->is_genuine = false;
        receipt_damage(verdict, "signature", NO_RECORD, NOT_VOUCHED_FOR);
    }
    return vouches < 0 ? -1 : 0;
}

static int read_inputs(const struct invocation *invocation, struct buffer *file, int *dir,
                       struct error *err)
{
    const char *path = option_value(invocation, "receipt");
    const char *artifacts = option_value(invocation, "artifacts");
    if (artifacts && (*dir = open(artifacts, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "--artifacts: cannot read the folder %s", artifacts);
    int result = text_equal(path, "-")
                     ? fd_read_named(STDIN_FILENO, "stdin", MAX_RECEIPT_SIZE, file, err)
                     : file_read(AT_FDCWD, path, MAX_RECEIPT_SIZE, file, err);
    return result < 0 ? error_context(err, "--receipt") : 0;
}

static json_t *files_as_json(const struct file_match *files)
{
    json_t *object = json_pack("{s:I}", "matched", (json_int_t)files->matched);
    for (enum file_fault fault = 0; fault < FILE_FAULT_COUNT; fault++)
        json_object_set_new(object, file_fault_name(fault),
                            json_pack("{s:I, s:O}", "count", (json_int_t)files->faults[fault].count,
                                      "paths", files->faults[fault].paths));
    return object;
}

static void print_json(const struct findings *found)
{
    const struct receipt_verdict *verdict = found->verdict;
    AUTO_JSON *reply =
        json_pack("{s:b, s:o, s:b, s:o}", "verified", !verdict->damage, "key",
                  json_message(found->key), "trusted_local_key", found->trusted_local_key, "damage",
                  verdict->damage ? audit_damage_as_json(verdict->damage, verdict->bad_record,
                                                         verdict->problem.message)
                                  : json_null());
    if (verdict->is_genuine)
        json_object_update_new(reply, json_pack("{s:s, s:s, s:s, s:I, s:s, s:b, s:b, s:I}", "task",
                                                verdict->task.data, "tenant", verdict->tenant.data,
                                                "state", state_name(verdict->state), "records",
                                                (json_int_t)verdict->records, "policy_sha256",
                                                verdict->policy_digest.data, "weakened",
                                                verdict->is_weakened, "dsse", verdict->is_enveloped,
                                                "log_size", (json_int_t)verdict->checkpoint.size));
    if (verdict->is_genuine)
        json_object_set_new(reply, "erasures", erasures_to_json(&verdict->erasures));
    witnessed_add_to_json(&verdict->witnessed, reply);
    if (found->files)
        json_object_set_new(reply, "artifacts", files_as_json(found->files));
    cli_print_json(reply);
}

static void print_files(const struct file_match *files)
{
    printf("Artifacts that match: %" PRIu64 "\n", files->matched);
    for (enum file_fault fault = 0; fault < FILE_FAULT_COUNT; fault++) {
        const json_t *paths = files->faults[fault].paths;
        for (size_t i = 0; i < json_array_size(paths); i++) {
            AUTO_BUFFER struct buffer path = {0};
            json_bytes_decode(json_array_get(paths, i), &path);
            cli_print_line(stdout, "  %s: %s", file_fault_name(fault), buffer_text(&path));
        }
        if (files->faults[fault].count > json_array_size(paths))
            printf("  and %" PRIu64 " more\n", files->faults[fault].count - json_array_size(paths));
    }
}

static void print_text(const struct findings *found)
{
    const struct receipt_verdict *verdict = found->verdict;
    if (verdict->damage)
        audit_print_damage(verdict->damage, verdict->bad_record, verdict->problem.message);
    else
        cli_print_line(stdout,
                       "Verified task %s of tenant %s: all %" PRIu64
                       " records, from created to destroyed.",
                       verdict->task.data, verdict->tenant.data, verdict->records);
    cli_print_line(stdout, "Key: %s", found->key);
    audit_print_witnessed(&verdict->witnessed);
    if (!verdict->is_genuine)
        return;
    if (found->trusted_local_key)
        puts("This trusted the local key; pass --key to use a copy kept elsewhere.");
    cli_print_line(stdout, "Policy: sha256 %s%s", verdict->policy_digest.data,
                   verdict->is_weakened ? " (weakened)" : "");
    audit_print_erasures(&verdict->erasures, NULL);
    if (found->files)
        print_files(found->files);
    else if (verdict->artifacts)
        printf("Artifacts not compared: %zu; pass --artifacts with their folder.\n",
               json_array_size(verdict->artifacts));
}

int audit_verify_receipt(const struct invocation *invocation, const struct verify_request *request)
{
    const struct verifier_key *given = request->key;
    AUTO_BUFFER struct buffer file = {0};
    AUTO_BUFFER struct buffer key_text = {0};
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    AUTO_FILE_MATCH struct file_match files = {0};
    AUTO_FD int dir = -1;
    struct verifier_key key = given ? *given : (struct verifier_key){0};
    struct error err;
    if (read_inputs(invocation, &file, &dir, &err) < 0 ||
        (given ? receipt_verify(buffer_text(&file), file.length, &key, &verdict, &err)
               : verify_by_store(invocation, &file, &key, &verdict, &err)) < 0 ||
        (request->trust && verdict.is_genuine &&
         receipt_check_witnesses(&verdict, &key, request->trust, &err) < 0)) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    bool compares = dir >= 0 && verdict.is_genuine;
    if (compares && receipt_match_files(&verdict, dir, &files, &err) < 0) {
        error_context(&err, "--artifacts");
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    verifier_key_format(&key, &key_text);
    struct findings found = {&verdict, compares ? &files : NULL, key_text.data, !given};
    (invocation->json ? print_json : print_text)(&found);
    return verdict.damage ? EXIT_NO : EXIT_YES;
}
