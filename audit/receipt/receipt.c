#include "audit/receipt/receipt.h"

#include <string.h>

#include "audit/format/record.h"
#include "audit/receipt/check.h"
#include "audit/receipt/statement.h"
#include "base/fs/text_file.h"
#include "base/text.h"

void receipt_verdict_free(struct receipt_verdict *verdict)
{
    buffer_free(&verdict->task);
    buffer_free(&verdict->tenant);
    buffer_free(&verdict->policy_digest);
    json_decref(verdict->artifacts);
    erasures_free(&verdict->erasures);
    witnessed_free(&verdict->witnessed);
    json_decref(verdict->receipt);
    key_chain_free(&verdict->keys);
    *verdict = (struct receipt_verdict){0};
}

int receipt_damage(struct receipt_verdict *verdict, const char *kind, uint64_t record,
                   const char *format, ...)
{
    AUTO_BUFFER struct buffer message = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    verdict->damage = kind;
    verdict->bad_record = record;
    return error_set(&verdict->problem, "%s", buffer_text(&message));
}

int receipt_refuse_size(struct error *err)
{
    error_coded(err, ERROR_INVALID_USAGE, "the receipt is over the cap of %d bytes",
                MAX_RECEIPT_SIZE);
    return error_remedy(err, RECEIPT_SIZE_REMEDY);
}

int receipt_parse(const char *bytes, size_t length, json_t **out, struct receipt_verdict *verdict,
                  struct error *err)
{
    if (length > MAX_RECEIPT_SIZE || json_count_values(bytes, length) > MAX_RECEIPT_VALUES)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the receipt is over the cap of %d bytes or %d JSON values",
                           MAX_RECEIPT_SIZE, MAX_RECEIPT_VALUES);
    size_t mark = utf8_bom_length(bytes, length);
    json_error_t problem;
    *out = json_loadb(bytes + mark, length - mark, JSON_REJECT_DUPLICATES, &problem);
    if (!*out)
        return receipt_damage(verdict, "format", NO_RECORD, "not a receipt: line %d: %s",
                              problem.line, problem.text);
    return 0;
}

/* An inclusion proof cannot show that no later record exists. Only a signed envelope says so. */
static int check_ending(struct receipt_verdict *verdict)
{
    if (verdict->state == STATE_DESTROYED)
        return 0;
    if (verdict->is_enveloped)
        return receipt_damage(verdict, "unfinished", NO_RECORD,
                              "task %s was %s, not destroyed, when the receipt was signed",
                              verdict->task.data, state_name(verdict->state));
    return receipt_damage(verdict, "incomplete", NO_RECORD,
                          "the records of task %s are genuine but end at %s, not destroyed: it had "
                          "not finished, or its last records were removed; ask for a new receipt",
                          verdict->task.data, state_name(verdict->state));
}

int receipt_check_witnesses(struct receipt_verdict *verdict, const struct verifier_key *key,
                            const struct trust *trust, struct error *err)
{
    const struct witnessed *found = &verdict->witnessed;
    const struct witness_claim claim = {
        .trust = trust,
        .keys = &verdict->keys,
        .trusted = key,
        .signer = &verdict->signer,
        .head = {verdict->checkpoint.size, verdict->checkpoint.root},
        .needed = verdict->end,
        .erasures = &verdict->erasures,
        .note = json_get_string(verdict->receipt, "checkpoint"),
        .cosigned = json_object_get(verdict->receipt, COSIGNED_MEMBER),
    };
    if (witness_check(&claim, &verdict->witnessed, err) == 0)
        return 0;
    if (!found->damage)
        return -1;
    verdict->is_genuine = false;
    receipt_damage(verdict, found->damage, found->bad_record, "%s", found->problem.message);
    return 0;
}

static int verify(const char *bytes, size_t length, const struct verifier_key *key,
                  struct receipt_verdict *verdict, struct error *err)
{
    AUTO_JSON *file = NULL;
    AUTO_BUFFER struct buffer converted = {0};
    if (length <= MAX_RECEIPT_SIZE) {
        buffer_append(&converted, bytes, length);
        text_file_decode(&converted);
        bytes = buffer_text(&converted);
        length = converted.length;
    }
    if (receipt_parse(bytes, length, &file, verdict, err) < 0)
        return -1;
    verdict->is_enveloped = statement_is_envelope(file);
    if ((verdict->is_enveloped ? statement_check : receipt_check)(file, key, verdict, err) < 0)
        return -1;
    verdict->is_genuine = true;
    if (receipt_check_witnesses(verdict, key, NULL, err) < 0 || verdict->damage)
        return -1;
    return check_ending(verdict);
}

int receipt_verify(const char *bytes, size_t length, const struct verifier_key *key,
                   struct receipt_verdict *out, struct error *err)
{
    *out = (struct receipt_verdict){.bad_record = NO_RECORD};
    return verify(bytes, length, key, out, err) == 0 || out->damage ? 0 : -1;
}
