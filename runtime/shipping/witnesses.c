#include "runtime/shipping/witnesses.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "audit/witness/cosigned.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/background.h"
#include "base/text.h"
#include "runtime/shipping/http_post.h"

enum {
    MAX_REQUESTS = 3, /* to one witness: a conflict tells us where it stands, and we ask again */
    MAX_SIZE_DIGITS = 18,
    MAX_QUOTED_LENGTH = 100,
    GRACE_DIVISOR = 10 /* after the quorum, the others get this part of the timeout */
};

enum witness_status {
    WITNESS_COSIGNED = 200,
    WITNESS_UNKNOWN_KEY = 403,
    WITNESS_UNKNOWN_LOG = 404,
    WITNESS_CONFLICT = 409,
    WITNESS_INCONSISTENT = 422
};

struct cosigning {
    const struct shipping *shipping;
    const struct shipment *shipment;
    struct trust_policy policy;
    uint64_t likely_size;         /* where the witnesses stand, if they answered last time */
    struct buffer note;           /* with each cosignature so far */
    struct witness_times answers; /* in this round */
    int64_t newest_time;          /* of the cosignatures that were added; 0 without any */
    struct buffer failures;
    int give_up; /* an eventfd that ends the requests still under way */
};

/* The requests to one witness. They have a thread, so that a silent witness holds up no other. */
struct witness_exchange {
    const struct cosigning *attempt;
    const struct trust_node *witness;
    struct background background;
    bool is_running, has_failed;
    struct arena arena;
    struct post_reply reply;
    struct error failure;
};

int witnesses_read(const struct shipping *shipping, struct trust_policy *out, struct error *err)
{
    struct witness_times reachable;
    bool has_url = false;
    if (trust_policy_read(shipping->arena, shipping->setting, out, err) < 0)
        return -1;
    for (size_t i = 0; i < out->nodes.count; i++) {
        const char *url = out->nodes.items[i].url;
        if (url && !text_starts_with(url, "https://") && !text_starts_with(url, "http://"))
            return error_coded(
                err, ERROR_INVALID_USAGE,
                "the trust file %s: the URL of %s must start with https:// or http://",
                shipping->setting, out->nodes.items[i].name);
        reachable.of[i] = url ? 0 : NEVER;
        has_url |= url != NULL;
    }
    if (has_url && trust_policy_quorum_time(out, &reachable) != NEVER)
        return 0;
    return error_coded(err, ERROR_INVALID_USAGE,
                       "the trust file %s: too few witnesses have a URL to make a quorum",
                       shipping->setting);
}

/* The store is closed again before any witness is waited for, since a reader pins the WAL. */
static int format_request(const struct cosigning *attempt, uint64_t old_size, struct buffer *out,
                          struct error *err)
{
    AUTO_STORE struct store store = {0};
    struct merkle_proof proof;
    if (store_open_for_reading(&store, attempt->shipping->state_dir, err) < 0 ||
        cosigned_link(&store, old_size, attempt->shipment->size, &proof, err) < 0)
        return -1;
    AUTO_JSON *hashes = merkle_proof_to_json(&proof);
    buffer_printf(out, "old %" PRIu64 "\n", old_size);
    for (size_t i = 0; i < proof.count; i++)
        buffer_printf(out, "%s\n", json_string_value(json_array_get(hashes, i)));
    buffer_printf(out, "\n%s", attempt->shipment->checkpoint);
    return 0;
}

static int read_conflict(const char *body, uint64_t our_size, uint64_t *size, struct error *err)
{
    size_t digits = strspn(body, "0123456789");
    if (digits == 0 || digits > MAX_SIZE_DIGITS || !text_equal(body + digits, "\n"))
        return error_set(err, "it answered 409 without a size");
    *size = strtoull(body, NULL, 10);
    if (*size <= our_size)
        return 0;
    return error_set(err,
                     "it has seen %" PRIu64 " records, and the log has %" PRIu64
                     ": the log was rolled back, or someone else uses its key",
                     *size, our_size);
}

static int explain_refusal(const struct post_reply *reply, struct error *err)
{
    switch (reply->status) {
    case WITNESS_UNKNOWN_LOG:
        return error_set(err, "it does not know this log (404); check the URL, and give its "
                              "operator the output of 'sealcell audit key'");
    case WITNESS_UNKNOWN_KEY:
        return error_set(err, "it does not know the log's current key (403); give its operator the "
                              "output of 'sealcell audit key'");
    case WITNESS_INCONSISTENT:
        return error_set(err, "it has seen another history (422): the log was rewritten, or "
                              "someone else uses its key");
    default:
        return error_set(err, "it answered %d: %.*s", reply->status,
                         (int)MIN(strcspn(reply->body, "\n"), MAX_QUOTED_LENGTH), reply->body);
    }
}

static int add_checkpoint(struct witness_exchange *exchange, struct error *err)
{
    const struct cosigning *attempt = exchange->attempt;
    const char *prefix = exchange->witness->url;
    struct post_reply *reply = &exchange->reply;
    struct arena *arena = &exchange->arena;
    const char *url = arena_printf(arena, "%s%sadd-checkpoint", prefix,
                                   prefix[strlen(prefix) - 1] == '/' ? "" : "/");
    uint64_t old_size = attempt->likely_size;
    for (int i = 0; i < MAX_REQUESTS; i++) {
        AUTO_BUFFER struct buffer request = {0};
        if (format_request(attempt, old_size, &request, err) < 0 ||
            http_post(arena, url, &request, attempt->shipping->timeout_ms, attempt->give_up, reply,
                      err) < 0)
            return -1;
        if (reply->status != WITNESS_CONFLICT)
            return reply->status == WITNESS_COSIGNED ? 0 : explain_refusal(reply, err);
        if (read_conflict(reply->body, attempt->shipment->size, &old_size, err) < 0)
            return -1;
    }
    return error_set(
        err, "the size that it has seen keeps changing; does someone else use the log's key?");
}

static void run_exchange(void *context)
{
    struct witness_exchange *exchange = context;
    exchange->has_failed = add_checkpoint(exchange, &exchange->failure) < 0;
}

/* Only a line that verifies is kept. An earlier one stays, since it proves an earlier time. */
static int take_answer(struct cosigning *attempt, const struct trust_node *witness,
                       const char *body, int64_t *time, struct error *err)
{
    struct checkpoint checkpoint;
    struct cosignature_line line, earlier;
    const char *answered =
        arena_printf(attempt->shipping->arena, "%s%s", attempt->shipment->checkpoint, body);
    if (checkpoint_parse(answered, &checkpoint, err) < 0)
        return error_set(err, "its answer is not a list of signatures");
    int found = checkpoint_find_cosignature(answered, &witness->key, &line, err);
    if (found <= 0)
        return found < 0 ? -1 : error_set(err, "it did not sign with the key in the trust file");
    found = checkpoint_find_cosignature(attempt->note.data, &witness->key, &earlier, err);
    if (found < 0)
        return error_context(err, "in the database");
    if (found == 0)
        buffer_append(&attempt->note, line.text, line.length);
    *time = line.time;
    attempt->newest_time = MAX(attempt->newest_time, found ? earlier.time : line.time);
    return 0;
}

static void start_exchange(struct witness_exchange *exchange)
{
    exchange->is_running = background_start(&exchange->background, run_exchange, exchange) == 0;
    if (exchange->is_running)
        return;
    exchange->has_failed = true;
    error_errno(&exchange->failure, "cannot start a thread");
}

static void finish_exchange(struct cosigning *attempt, struct witness_exchange *exchange,
                            int64_t *time)
{
    background_join(&exchange->background);
    exchange->is_running = false;
    if (!exchange->has_failed)
        exchange->has_failed = take_answer(attempt, exchange->witness, exchange->reply.body, time,
                                           &exchange->failure) < 0;
}

/* Returns once all have ended, or soon after those who have answered are a quorum. */
static void await_answers(struct cosigning *attempt, struct witness_exchange *exchanges)
{
    size_t count = attempt->policy.nodes.count;
    uint64_t deadline = NO_DEADLINE;
    while (clock_now_ms() < deadline) {
        struct pollfd watched[MAX_TRUST_NODES];
        bool is_any_running = false;
        for (size_t i = 0; i < count; i++) {
            const struct witness_exchange *exchange = &exchanges[i];
            watched[i] =
                (struct pollfd){exchange->is_running ? exchange->background.done : -1, POLLIN};
            is_any_running |= exchange->is_running;
        }
        if (!is_any_running ||
            (poll(watched, count, clock_timeout_ms(deadline)) < 0 && errno != EINTR))
            return;
        for (size_t i = 0; i < count; i++)
            if (watched[i].revents)
                finish_exchange(attempt, &exchanges[i], &attempt->answers.of[i]);
        if (deadline == NO_DEADLINE && attempt->newest_time > 0 &&
            trust_policy_quorum_time(&attempt->policy, &attempt->answers) != NEVER)
            deadline = clock_now_ms() + attempt->shipping->timeout_ms / GRACE_DIVISOR;
    }
}

static void close_exchange(struct cosigning *attempt, struct witness_exchange *exchange,
                           int64_t *time)
{
    if (exchange->is_running) {
        finish_exchange(attempt, exchange, time);
        error_set(
            &exchange->failure,
            "it had not answered %g s after the quorum; check it, or raise SEALCELL_SHIP_TIMEOUT",
            (double)attempt->shipping->timeout_ms / GRACE_DIVISOR / 1000);
    }
    if (exchange->has_failed)
        buffer_printf(&attempt->failures, "%switness %s: %s", attempt->failures.length ? "; " : "",
                      exchange->witness->name, exchange->failure.message);
    arena_free(&exchange->arena);
}

static int ask_all(struct cosigning *attempt, struct error *err)
{
    size_t count = attempt->policy.nodes.count;
    AUTO_FREE struct witness_exchange *exchanges = must_alloc(count * sizeof *exchanges);
    AUTO_FD int give_up = attempt->give_up = eventfd(0, EFD_CLOEXEC);
    if (give_up < 0)
        return error_errno(err, "cannot ask the witnesses");
    for (size_t i = 0; i < count; i++) {
        exchanges[i] = (struct witness_exchange){attempt, &attempt->policy.nodes.items[i]};
        attempt->answers.of[i] = NEVER;
        if (exchanges[i].witness->url)
            start_exchange(&exchanges[i]);
    }
    await_answers(attempt, exchanges);
    eventfd_write(give_up, 1);
    for (size_t i = 0; i < count; i++)
        close_exchange(attempt, &exchanges[i], &attempt->answers.of[i]);
    return 0;
}

static int read_stored(struct cosigning *attempt, struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer newest = {0};
    buffer_puts(&attempt->note, attempt->shipment->checkpoint);
    if (store_open_for_reading(&store, attempt->shipping->state_dir, err) < 0 ||
        cosigned_newest(&store, &attempt->likely_size, &newest, err) < 0 ||
        cosigned_extend(&store, attempt->shipment->size, &attempt->note, err) < 0)
        return -1;
    attempt->likely_size = MIN(attempt->likely_size, attempt->shipment->size);
    return 0;
}

/* The quorum is recorded for all that is stored, since witnesses may answer in different rounds. */
static int save(const struct cosigning *attempt, struct error *err)
{
    struct witness_times times;
    if (trust_policy_check_note(&attempt->policy, attempt->note.data, &times, err) < 0)
        return error_classify(err, ERROR_AUDIT_DAMAGED);
    const struct cosigned cosigned = {
        .size = attempt->shipment->size,
        .note = attempt->note.data,
        .time = attempt->newest_time,
        .has_quorum = trust_policy_quorum_time(&attempt->policy, &times) != NEVER};
    return cosigned_save(attempt->shipping->state_dir, &cosigned, err);
}

static int cosign(struct cosigning *attempt, struct error *err)
{
    if (witnesses_read(attempt->shipping, &attempt->policy, err) < 0 ||
        read_stored(attempt, err) < 0 || ask_all(attempt, err) < 0)
        return -1;
    if (attempt->newest_time > 0 && save(attempt, err) < 0)
        return -1;
    if (attempt->newest_time > 0 &&
        trust_policy_quorum_time(&attempt->policy, &attempt->answers) != NEVER)
        return 0;
    return error_set(err, "no quorum: %s", buffer_text(&attempt->failures));
}

int witnesses_cosign(const struct shipping *shipping, struct shipment *shipment, struct error *err)
{
    struct cosigning attempt = {.shipping = shipping, .shipment = shipment};
    int result = cosign(&attempt, err);
    shipment->cosigned = arena_strdup(shipping->arena, buffer_text(&attempt.note));
    if (attempt.failures.length > 0)
        shipment->warning = arena_strdup(shipping->arena, attempt.failures.data);
    buffer_free(&attempt.note);
    buffer_free(&attempt.failures);
    return result;
}
