/* `sealcell audit receipt`, and `audit verify --receipt`. */
#include "programs/libsealcell/child.h"
#include "programs/libsealcell/failure.h"
#include "programs/libsealcell/result.h"

static bool is_receipt_option(const char *option)
{
    return option_is_among(option, (const char *const[]){"tenant", "dsse", NULL});
}

static bool is_verify_option(const char *option)
{
    return option_is_among(option, (const char *const[]){"artifacts", NULL});
}

sealcell_result *sealcell_receipt(const char *task_id, const char *const *options,
                                  sealcell_error *error)
{
    AUTO_CALL struct program_call call = {0};
    if (!task_id) {
        failure_set(error, "invalid_usage", "there is no task id");
        return NULL;
    }
    call_add_all(&call, (const char *const[]){"sealcell", "audit", "receipt", "--json", NULL});
    if (call_take_options(&call, options, is_receipt_option, error) < 0)
        return NULL;
    call_add_all(&call, (const char *const[]){"--", task_id, NULL});
    sealcell_result *receipt = child_ask(&call, error);
    bool is_envelope = sealcell_result_text(receipt, "payload");
    return is_envelope ? receipt : result_require(receipt, "format", error);
}

sealcell_result *sealcell_receipt_verify(const char *receipt, size_t length, const char *key,
                                         const char *const *options, sealcell_error *error)
{
    AUTO_CALL struct program_call call = {.input = receipt, .input_length = length};
    if (!receipt) {
        failure_set(error, "invalid_usage", "there is no receipt");
        return NULL;
    }
    call_add_all(
        &call, (const char *const[]){"sealcell", "audit", "verify", "--json", "--receipt=-", NULL});
    if (key)
        call_add(&call, "--key=%s", key);
    if (call_take_options(&call, options, is_verify_option, error) < 0)
        return NULL;
    sealcell_result *verdict = result_require(child_ask(&call, error), "key", error);
    if (!verdict || sealcell_result_number(verdict, "verified", 0) == 1)
        return verdict;
    const char *kind = sealcell_result_text(verdict, "damage.kind");
    const char *message = sealcell_result_text(verdict, "damage.message");
    failure_set(error, "not_verified", "%s: %s", kind ? kind : "unknown", message ? message : "");
    sealcell_result_free(verdict);
    return NULL;
}
