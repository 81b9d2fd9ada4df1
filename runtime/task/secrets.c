#include "runtime/task/secrets.h"

#include <string.h>

#include "audit/store/redact.h"
#include "runtime/egress/secret.h"

/* Returns how many of the credentials stay unknown, or -1. */
static int learn_secrets(struct task *task, struct error *err)
{
    int unknown = 0;
    LIST_EACH (credential, task->plan->policy->credentials) {
        struct secret secret;
        int result = 0;
        if (secret_peek(credential, &secret))
            result =
                secret_scan_add_spellings(&task->journal.secrets, secret.bytes, secret.length, err);
        else
            unknown++;
        secret_free(&secret);
        if (result < 0)
            return -1;
    }
    return unknown;
}

int secrets_redact_created(struct task *task, json_t *created, struct error *err)
{
    AUTO_BUFFER struct buffer id = {0};
    /* A replay fetches nothing, and no recording holds a credential. */
    int unknown = task->request->replay ? 0 : learn_secrets(task, err);
    if (unknown < 0)
        return -1;
    if (secret_scan_redact(&(struct secret_scan){0}, task->id, strlen(task->id), &id))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the task id has the form of an access token, and the audit log would "
                           "keep it; choose another");
    task->egress.log_secrets = &task->journal.secrets;
    json_t *command = json_object_get(created, "command");
    if (command && unknown > 0 && task->plan->network.is_on) {
        task->withheld_command = json_incref(command);
        json_object_update_new(
            created, json_pack("{s:[s], s:b}", "command", SECRET_MARKER, "redacted", true));
    }
    redact_record(created, &task->journal.secrets);
    return 0;
}

int secrets_restore_command(struct task *task, struct error *err)
{
    if (!task->withheld_command)
        return 0;
    /* The header shares this record with the journal, which has not stored it yet. */
    json_t *created = json_object_get(task->ledger.header, "created");
    json_object_set(created, "command", task->withheld_command);
    json_object_del(created, "redacted");
    redact_record(created, &task->journal.secrets);
    return ledger_set_header(&task->ledger, json_incref(task->ledger.header), err);
}
