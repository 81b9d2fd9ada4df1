/* `sealcell audit receipt` and `prove`: evidence that can be checked without the log. */
#include <inttypes.h>
#include <string.h>

#include "audit/format/saved_text.h"
#include "audit/receipt/make.h"
#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"

/* Fails with EXIT_NO for the one code that is an answer. */
static int fail(const struct invocation *invocation, const struct error *err,
                enum error_code answer)
{
    int status = cli_fail(invocation, err);
    return err->code == answer ? EXIT_NO : status;
}

static int run_receipt(const struct invocation *invocation)
{
    struct error err;
    struct receipt_request request = {
        read_tenant_flag(invocation, &err), invocation->operands.items[0],
        option_value(invocation, "dsse") != NULL, option_value(invocation, "archive")};
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer file = {0};
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    if (!request.tenant || audit_open_store(invocation, &store, &err) < 0 ||
        receipt_make(&store, &request, &file, &verdict, &err) < 0)
        return fail(invocation, &err, ERROR_UNKNOWN_TASK);
    fwrite(file.data, 1, file.length, stdout);
    if (verdict.damage)
        cli_print_line(stderr,
                       "sealcell: task %s is %s, not destroyed, so this receipt will not verify "
                       "as complete",
                       request.task, state_name(verdict.state));
    return EXIT_YES;
}

static void print_proof(uint64_t old_size, const json_t *hashes, const char *note)
{
    printf("old %" PRIu64 "\n", old_size);
    for (size_t i = 0; i < json_array_size(hashes); i++)
        puts(json_string_value(json_array_get(hashes, i)));
    putchar('\n');
    for (const char *line = note; *line; line = strchr(line, '\n') + 1)
        cli_print_line(stdout, "%.*s", (int)strcspn(line, "\n"), line);
}

static int run_prove(const struct invocation *invocation)
{
    const char *path = invocation->operands.items[0];
    const char *old_note = NULL;
    struct checkpoint older;
    struct error err;
    if (saved_text_read(invocation->arena, path, MAX_CHECKPOINT_SIZE, &old_note, &err) < 0 ||
        checkpoint_parse(old_note, &older, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer note = {0};
    struct merkle_proof proof;
    if (audit_open_store(invocation, &store, &err) < 0 ||
        prove_extension(&store, &older, &note, &proof, &err) < 0)
        return fail(invocation, &err, ERROR_NOT_EXTENDED);
    AUTO_JSON *reply =
        json_pack("{s:I, s:o, s:o}", "old_size", (json_int_t)older.size, "proof",
                  merkle_proof_to_json(&proof), "checkpoint", json_message(note.data));
    if (invocation->json)
        cli_print_json(reply);
    else
        print_proof(older.size, json_object_get(reply, "proof"), note.data);
    return EXIT_YES;
}

const struct command audit_receipt_command = {
    .name = "receipt",
    .summary = "Print one task's records, policy and proofs as a file that verifies alone",
    .operands = "TASK",
    .fewest_operands = 1,
    .max_operands = 1,
    .details =
        "It holds no record of any other task. 'sealcell audit verify --receipt' checks it.\n"
        "Exits 1 for an unknown task, and 2 if the log is damaged. --dsse needs the log's\n"
        "signing key. For an archived task, give the archive in which the task ends.",
    .example = "sealcell audit receipt t-123 > receipt.json",
    .options =
        (const struct option_spec[]){
            {"tenant", "NAME", "the task's tenant (default: default)"},
            {"archive", "FILE", "take the task's records from this archive of the local log"},
            {"dsse", NULL, "wrap it in an in-toto statement, signed in a DSSE envelope"},
            {0},
        },
    .run = run_receipt,
};

const struct command audit_prove_command = {
    .name = "prove",
    .summary = "Print a proof that the newest checkpoint extends an earlier one",
    .operands = "CHECKPOINT",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "An RFC 6962 consistency proof, for a witness that does not see the records.\n"
               "Exits 1 if the log does not extend the checkpoint in the file.\n"
               "It prints 'old SIZE', one base64 hash a line, a blank line and the newest\n"
               "checkpoint; or with --json, {old_size, proof, checkpoint}.",
    .example = "sealcell audit prove checkpoint.txt",
    .run = run_prove,
};
