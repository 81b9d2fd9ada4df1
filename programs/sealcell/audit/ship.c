#include "programs/sealcell/audit/ship.h"

#include <inttypes.h>

#include "audit/store/store.h"
#include "base/text.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/shipping/witnesses.h"

static const struct {
    const char *check, *participle, *try_again;
} words[] = {
    [DESTINATION_COMMAND] = {"checkpoint shipping", "shipped", "run 'sealcell audit ship'"},
    [DESTINATION_WITNESSES] = {"witnesses", "witnessed", "run 'sealcell audit witness'"},
};

static const char *ship_before_exit(const struct shipping *shipping)
{
    struct shipment shipped;
    struct error err;
    fflush(stdout);
    if (shipping_run_if_new(shipping, &shipped, &err) == 0 || err.code == ERROR_NO_AUDIT_LOG)
        return NULL;
    return arena_strdup(shipping->arena, err.message);
}

static void start_shipper(struct arena *arena, enum destination to)
{
    struct shipping shipping;
    struct error err;
    const char *failure = err.message;
    if (shipping_configure(arena, to, NULL, &shipping, &err) == 0) {
        const char *last_failure = shipping_last(&shipping).failure;
        if (shipping_would_die_with_us())
            failure = ship_before_exit(&shipping);
        else if (shipping_request(&shipping, &err) == 0)
            failure = last_failure;
    }
    if (failure)
        cli_print_line(stderr, "sealcell: checkpoints are not being %s: %s", words[to].participle,
                       failure);
}

void audit_ship_in_background(struct arena *arena)
{
    for (enum destination to = 0; to < DESTINATION_COUNT; to++)
        if (shipping_is_configured(to))
            start_shipper(arena, to);
}

static struct diagnosis diagnose(struct arena *arena, enum destination to)
{
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer newest = {0};
    struct shipping shipping;
    struct error err;
    uint64_t size = 0;
    const char *check = words[to].check;
    if (shipping_configure(arena, to, NULL, &shipping, &err) < 0 ||
        (to == DESTINATION_WITNESSES &&
         witnesses_read(&shipping, &(struct trust_policy){0}, &err) < 0))
        return diagnosis_from_error(arena, check, &err);
    struct shipment last = shipping_last(&shipping);
    const char *mend = arena_printf(arena, "mend the cause, then %s", words[to].try_again);
    if (last.failure)
        return (struct diagnosis){check, DIAGNOSIS_MISSING, last.failure, mend};
    if (store_open_for_reading(&store, shipping.state_dir, &err) < 0 ||
        store_newest_checkpoint(&store, &size, &newest, &err) < 0)
        return err.code == ERROR_NO_AUDIT_LOG
                   ? (struct diagnosis){check, DIAGNOSIS_OK, "nothing to ship yet"}
                   : diagnosis_from_error(arena, check, &err);
    const char *detail =
        arena_printf(arena, "%" PRIu64 " of %" PRIu64 " records covered; last %s: %s", last.size,
                     size, words[to].participle, last.time ? last.time : "never");
    if (last.warning)
        return (struct diagnosis){check, DIAGNOSIS_LIMITED,
                                  arena_printf(arena, "%s; %s", detail, last.warning), mend};
    return text_equal(last.checkpoint, newest.data)
               ? (struct diagnosis){check, DIAGNOSIS_OK, detail}
               : (struct diagnosis){check, DIAGNOSIS_LIMITED, detail, words[to].try_again};
}

void audit_ship_host_check(struct arena *arena, diagnosis_list *diagnoses)
{
    for (enum destination to = 0; to < DESTINATION_COUNT; to++)
        if (shipping_is_configured(to))
            LIST_PUSH(arena, *diagnoses, diagnose(arena, to));
}

static int ship(const struct invocation *invocation, enum destination to, const char *setting)
{
    struct shipping shipping;
    struct shipment shipped;
    struct error err;
    bool is_paced = option_value(invocation, "paced") != NULL;
    if (shipping_configure(invocation->arena, to, setting, &shipping, &err) < 0 ||
        (is_paced ? shipping_run_paced : shipping_run)(&shipping, &shipped, &err) < 0) {
        int status = cli_fail(invocation, &err);
        return err.code == ERROR_SHIPPING_FAILED || err.code == ERROR_NO_QUORUM ? EXIT_NO : status;
    }
    if (invocation->json) {
        AUTO_JSON *reply =
            json_pack("{s:o, s:I}", "checkpoint",
                      json_message(shipped.cosigned ? shipped.cosigned : shipped.checkpoint),
                      "size", (json_int_t)shipped.size);
        if (shipped.warning)
            json_object_set_new(reply, "warning", json_message(shipped.warning));
        cli_print_json(reply);
        return EXIT_YES;
    }
    if (shipped.warning)
        cli_print_line(stderr, "sealcell: %s", shipped.warning);
    if (shipped.cosigned)
        audit_print_note(shipped.cosigned);
    return EXIT_YES;
}

static int run_ship(const struct invocation *invocation)
{
    return ship(invocation, DESTINATION_COMMAND, NULL);
}

static int run_witness(const struct invocation *invocation)
{
    return ship(invocation, DESTINATION_WITNESSES, option_value(invocation, "trust"));
}

const struct command audit_ship_command = {
    .name = "ship",
    .summary = "Send the newest checkpoint off this machine now",
    .details = "Runs the shell line in $" SHIP_COMMAND_VARIABLE " with the checkpoint on stdin.\n"
               "Prints nothing if that succeeds, and exits 1 (shipping_failed) if it fails.\n"
               "The line has no terminal, and its process group is killed when it exits.\n"
               "With --json it prints {checkpoint, size}.",
    .example = "sealcell audit ship",
    .options =
        (const struct option_spec[]){
            {"paced", NULL, "as after a task: wait out the interval, and send only what is new"},
            {0},
        },
    .run = run_ship,
};

const struct command audit_witness_command = {
    .name = "witness",
    .summary = "Have witnesses cosign the newest checkpoint, and print it",
    .details =
        "Asks each witness that has a URL in the trust file (C2SP tlog-policy), and stores the\n"
        "cosignatures in the log. Exits 1 (no_quorum) if too few of them cosign.\n"
        "Each witness has $SEALCELL_SHIP_TIMEOUT to answer, or a tenth of that once there\n"
        "is a quorum. With --json it prints {checkpoint, size}, and 'warning' if a\n"
        "witness failed.",
    .example = "sealcell audit witness --trust trust.txt > checkpoint.txt",
    .options =
        (const struct option_spec[]){
            {"trust", "FILE", "the witnesses and their quorum (default: $" WITNESSES_VARIABLE ")"},
            {"paced", NULL, "as after a task: wait out the interval, and send only what is new"},
            {0},
        },
    .run = run_witness,
};
