/*
 * A failed refresh keeps the old secret, and is retried after a delay that doubles, up to the
 * interval. A file that the task could replace is read only once, and a change to it counts as a
 * failure. With `revoke`, each run of the command is a lease with a file of its own.
 */
#include "runtime/egress/refresh.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/version.h"
#include "base/text.h"

enum {
    LOOK_INTERVAL_MS = 1000,
    SETTLE_MS = 100,
    ATTEMPT_POLL_MS = 50,
    FIRST_RETRY_MS = 1000,
    MAX_DOUBLINGS = 8,
    LAST_ATTEMPT_MS = 5000, /* a command that is cut short may leave a lease without its id */
    MAX_CHANGES = 1000      /* every secret stays in memory, to be scrubbed */
};

/* A token expires while the machine sleeps too. */
static uint64_t uptime_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static uint64_t interval_ms(const struct refresh *refresh)
{
    return refresh->file ? LOOK_INTERVAL_MS : refresh->credential->refresh.value;
}

void refresh_init(struct refresh *out, const struct plan *plan, const struct journal *journal,
                  const struct credential *credential)
{
    *out = (struct refresh){.plan = plan,
                            .journal = journal,
                            .credential = credential,
                            .file = secret_file(plan->arena, &credential->source),
                            .due = NO_DEADLINE,
                            .leases = 1,
                            .stop = -1,
                            .lease = credential->name};
    /* A pipe can be read only once. */
    if (out->file && (stat(out->file, &out->read) < 0 || !S_ISREG(out->read.st_mode)))
        out->file = NULL;
}

void refresh_start(struct refresh *refresh, const struct secret *first)
{
    sha256_hex(first->bytes, first->length, refresh->digest);
    if (refresh->file || refresh->credential->refresh.set)
        refresh->due = uptime_ms() + interval_ms(refresh);
}

/* The task could otherwise put a link there, and have any of the host's files sent as its secret.
 */
static int check_file(const struct refresh *refresh, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct plan plan = *refresh->plan;
    plan.arena = &arena;
    if (plan_could_replace(&plan, refresh->file))
        return error_set(err,
                         "%s has changed, but is not read again because the task could replace "
                         "it; keep it outside every write grant",
                         refresh->file);
    if (refresh->seen.st_mode && !S_ISREG(refresh->seen.st_mode))
        return error_set(err, "%s is no longer a regular file", refresh->file);
    return 0;
}

/* A changed file is read once two looks agree, since its writer may not have finished. */
static bool file_is_due(struct refresh *refresh)
{
    struct stat before = refresh->seen;
    if (stat(refresh->file, &refresh->seen) < 0)
        refresh->seen = (struct stat){0};
    bool is_unchanged = is_same_file_version(&refresh->seen, &refresh->read);
    refresh->outcome = is_unchanged ? ATTEMPT_UNCHANGED : ATTEMPT_UNSETTLED;
    return !is_unchanged && is_same_file_version(&refresh->seen, &before);
}

static void attempt(void *context)
{
    struct refresh *refresh = context;
    if (refresh->file && !file_is_due(refresh))
        return;
    refresh->outcome = ATTEMPT_FAILED;
    if ((refresh->file && check_file(refresh, &refresh->error) < 0) ||
        secret_read(refresh->journal, refresh->credential, refresh->lease, refresh->stop,
                    &refresh->secret, &refresh->error) < 0)
        return;
    refresh->outcome = ATTEMPT_READ;
    refresh->read = refresh->seen;
}

static bool takes_new_leases(const struct refresh *refresh)
{
    return !refresh->file && refresh->credential->revoke.count > 0;
}

static int begin_attempt(struct refresh *refresh, struct error *err)
{
    const struct credential *credential = refresh->credential;
    if (refresh->stop < 0 && (refresh->stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_errno(err, "cannot start a refresh");
    if (takes_new_leases(refresh)) {
        refresh->lease =
            arena_printf(refresh->plan->arena, "%s.%u", credential->name, ++refresh->leases);
        if (leases_add_credential(refresh->journal, credential, refresh->lease, err) < 0)
            return -1;
    }
    refresh->is_under_way = background_start(&refresh->attempt, attempt, refresh) == 0;
    if (refresh->is_under_way)
        return 0;
    error_errno(err, "cannot start a refresh");
    if (takes_new_leases(refresh))
        leases_note_unissued(refresh->journal, refresh->lease);
    return -1;
}

static void end_attempt(struct refresh *refresh)
{
    background_join(&refresh->attempt);
    refresh->is_under_way = false;
    if (takes_new_leases(refresh) && !refresh->secret.may_be_issued)
        leases_note_unissued(refresh->journal, refresh->lease);
}

static int after_failure(struct refresh *refresh, const struct error *err)
{
    uint64_t pause = (uint64_t)FIRST_RETRY_MS << MIN(refresh->failures_in_a_row, MAX_DOUBLINGS);
    refresh->failures_in_a_row++;
    refresh->due = uptime_ms() + MIN(pause, interval_ms(refresh));
    if (text_equal(err->message, refresh->reported.message))
        return 0;
    refresh->reported = *err;
    refresh->changes++;
    return -1;
}

/* The same secret counts as new after a failure, so that the record shows the recovery. */
static int after_success(struct refresh *refresh, struct secret *out)
{
    char digest[SHA256_HEX_SIZE];
    sha256_hex(refresh->secret.bytes, refresh->secret.length, digest);
    if (text_equal(digest, refresh->digest) && refresh->failures_in_a_row == 0)
        return 0;
    memcpy(refresh->digest, digest, sizeof digest);
    refresh->failures_in_a_row = 0;
    refresh->reported = (struct error){0};
    refresh->changes++;
    *out = refresh->secret;
    refresh->secret = (struct secret){0};
    return 1;
}

static int take_outcome(struct refresh *refresh, struct secret *out, struct error *err)
{
    end_attempt(refresh);
    int result = 0;
    refresh->due =
        uptime_ms() + (refresh->outcome == ATTEMPT_UNSETTLED ? SETTLE_MS : interval_ms(refresh));
    if (refresh->outcome == ATTEMPT_READ)
        result = after_success(refresh, out);
    if (refresh->outcome == ATTEMPT_FAILED) {
        *err = refresh->error;
        result = after_failure(refresh, err);
    }
    secret_free(&refresh->secret);
    return result;
}

uint64_t refresh_next_move(const struct refresh *refresh)
{
    uint64_t now = uptime_ms();
    if (refresh->is_under_way)
        return clock_now_ms() + ATTEMPT_POLL_MS;
    if (refresh->due == NO_DEADLINE)
        return NO_DEADLINE;
    /* poll(2) does not count the time that the machine sleeps. */
    return clock_now_ms() + MIN(refresh->due - MIN(now, refresh->due), LOOK_INTERVAL_MS);
}

int refresh_move(struct refresh *refresh, struct secret *out, struct error *err)
{
    if (refresh->is_under_way) {
        struct pollfd done = {refresh->attempt.done, POLLIN};
        return poll(&done, 1, 0) > 0 ? take_outcome(refresh, out, err) : 0;
    }
    if (uptime_ms() < refresh->due)
        return 0;
    if (refresh->changes >= MAX_CHANGES || refresh->leases > MAX_CHANGES) {
        refresh->due = NO_DEADLINE;
        return error_set(err, "it has reached the cap of %d refreshes in one task", MAX_CHANGES);
    }
    return begin_attempt(refresh, err) < 0 ? after_failure(refresh, err) : 0;
}

void refresh_finish(struct refresh *refresh)
{
    if (refresh->is_under_way) {
        if (takes_new_leases(refresh))
            fd_wait(refresh->attempt.done, POLLIN, clock_now_ms() + LAST_ATTEMPT_MS);
        eventfd_write(refresh->stop, 1);
        end_attempt(refresh);
    }
    secret_free(&refresh->secret);
    fd_close(&refresh->stop);
    refresh->due = NO_DEADLINE;
}
