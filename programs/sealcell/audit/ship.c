#include "programs/sealcell/audit/ship.h"

#include <inttypes.h>

#include "audit/store/store.h"
#include "base/text.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/shipping/shipping.h"

#define HOST_CHECK_NAME "checkpoint shipping"
#define TRY_AGAIN "run 'sealcell audit ship'"

void audit_ship_in_background(struct arena *arena)
{
    struct shipping shipping;
    struct error err;
    if (!shipping_is_configured())
        return;
    const char *failure = err.message;
    if (shipping_configure(arena, &shipping, &err) == 0) {
        const char *last_failure = shipping_last(&shipping).failure;
        if (shipping_request(&shipping, &err) == 0)
            failure = last_failure;
    }
    if (failure)
        cli_print_line(stderr, "sealcell: checkpoints are not being shipped: %s", failure);
}

static struct diagnosis diagnose(const struct shipping *shipping)
{
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer newest = {0};
    struct shipment last = shipping_last(shipping);
    struct error err;
    uint64_t size = 0;
    if (last.failure)
        return (struct diagnosis){HOST_CHECK_NAME, DIAGNOSIS_MISSING, last.failure,
                                  "mend the cause, then " TRY_AGAIN};
    if (store_open_for_reading(&store, shipping->state_dir, &err) < 0 ||
        store_newest_checkpoint(&store, &size, &newest, &err) < 0)
        return err.code == ERROR_NO_AUDIT_LOG
                   ? (struct diagnosis){HOST_CHECK_NAME, DIAGNOSIS_OK, "nothing to ship yet"}
                   : diagnosis_from_error(shipping->arena, HOST_CHECK_NAME, &err);
    const char *detail = arena_printf(
        shipping->arena, "%" PRIu64 " of %" PRIu64 " records covered; last shipped: %s", last.size,
        size, last.time ? last.time : "never");
    return text_equal(last.checkpoint, newest.data)
               ? (struct diagnosis){HOST_CHECK_NAME, DIAGNOSIS_OK, detail}
               : (struct diagnosis){HOST_CHECK_NAME, DIAGNOSIS_LIMITED, detail, TRY_AGAIN};
}

void audit_ship_host_check(struct arena *arena, diagnosis_list *diagnoses)
{
    struct shipping shipping;
    struct error err;
    if (!shipping_is_configured())
        return;
    struct diagnosis diagnosis = shipping_configure(arena, &shipping, &err) < 0
                                     ? diagnosis_from_error(arena, HOST_CHECK_NAME, &err)
                                     : diagnose(&shipping);
    LIST_PUSH(arena, *diagnoses, diagnosis);
}

static int run_ship(const struct invocation *invocation)
{
    struct shipping shipping;
    struct shipment shipped;
    struct error err;
    bool is_paced = option_value(invocation, "paced") != NULL;
    if (shipping_configure(invocation->arena, &shipping, &err) < 0 ||
        (is_paced ? shipping_run_paced : shipping_run)(&shipping, &shipped, &err) < 0) {
        int status = cli_fail(invocation, &err);
        return err.code == ERROR_SHIPPING_FAILED ? EXIT_NO : status;
    }
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:o, s:I}", "checkpoint", json_message(shipped.checkpoint),
                                     "size", (json_int_t)shipped.size);
        cli_print_json(reply);
    }
    return EXIT_YES;
}

const struct command audit_ship_command = {
    .name = "ship",
    .summary = "Send the newest checkpoint off this machine now",
    .details = "Runs the shell line in $" SHIP_COMMAND_VARIABLE " with the checkpoint on stdin.\n"
               "Prints nothing if that succeeds, and exits 1 if it fails.",
    .example = "sealcell audit ship",
    .options =
        (const struct option_spec[]){
            {"paced", NULL, "as after a task: wait out the interval, and send only what is new"},
            {0},
        },
    .run = run_ship,
};
