/* A monitor that runs without a task. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "backends/guest/jail.h"
#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    ID_SIZE = 17,
    KEPT_OUTPUT = 700
};

struct monitor_job {
    struct sandbox *sandbox;
    int output; /* the relay's stdout and stderr */
    char said[KEPT_OUTPUT];
    size_t said_length;
};

static int tear_down(struct ledger *ledger, struct error *err)
{
    return linux_destroy(ledger, err) < 0 ? -1 : ledger_remove(ledger, err);
}

void guest_finish_monitor_jobs(int ledgers)
{
    AUTO_DIR struct dir_reader reader = {0};
    if (dir_open(&reader, ledgers, ".") < 0)
        return;
    while (dir_next(&reader) > 0) {
        struct error later;
        AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
        if (text_starts_with(reader.name, "errand-") &&
            ledger_open(ledgers, reader.name, &ledger, &later) == 0 &&
            ledger_claim(&ledger, false) && ledger_read(&ledger, &later) == 0 &&
            backend_check_orphaned(&ledger, &later) == 0)
            tear_down(&ledger, &later);
    }
}

static int create(struct backend_host *host, struct monitor_launch *launch, const char *id,
                  struct ledger *ledger, struct monitor_job *monitor_job, struct error *err)
{
    struct diagnostics diags = {.arena = host->arena};
    if (jail_add_relay(host->arena, launch, err) < 0)
        return -1;
    const struct plan *plan = plan_monitor_job(host->arena, &host->guest->target, &launch->needs,
                                               launch->timeout_ms, &diags);
    if (!plan)
        return jail_plan_error(&diags, err);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot make a pipe for the monitor");
    monitor_job->output = ends[0];
    AUTO_FD int writer = ends[1];
    /* As stdin, the writing end gives nothing to read. */
    struct sandbox_spec spec = {plan, id, .stdio = {writer, writer, writer},
                                .egress_listeners = -1};
    jail_set_command(host->arena, launch, -1, -1, &spec);
    return linux_create(host, &spec, ledger, &monitor_job->sandbox, err);
}

static void read_output(struct monitor_job *monitor_job)
{
    char bytes[sizeof monitor_job->said];
    ssize_t length = read(monitor_job->output, bytes, sizeof bytes);
    if (length <= 0)
        fd_close(&monitor_job->output);
    for (ssize_t i = 0; i < length && monitor_job->said_length < sizeof monitor_job->said; i++)
        monitor_job->said[monitor_job->said_length++] = bytes[i];
}

static int explain_failure(const struct monitor_job *monitor_job, const struct sandbox_event *event,
                           struct error *err)
{
    size_t length = monitor_job->said_length;
    while (length > 0 && monitor_job->said[length - 1] == '\n')
        length--;
    if (length == 0 || event->kind == EVENT_LIMIT)
        return jail_explain(event, err);
    AUTO_BUFFER struct buffer shown = {0};
    text_append_printable(&shown, monitor_job->said, length);
    return error_set(err, "%s", buffer_text(&shown));
}

static int wait_for_end(struct monitor_job *monitor_job, int events, int interrupt,
                        uint64_t timeout_ms, struct error *err)
{
    for (uint64_t deadline = clock_now_ms() + timeout_ms; clock_now_ms() < deadline;) {
        struct pollfd watched[] = {
            {monitor_job->output, POLLIN}, {events, POLLIN}, {interrupt, POLLIN}};
        if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR)
            return error_errno(err, "cannot wait for the monitor");
        if (watched[2].revents)
            return error_set(err, "interrupted");
        struct sandbox_event event = {0};
        if (watched[0].revents)
            read_output(monitor_job);
        else
            linux_next_event(monitor_job->sandbox, &event);
        if (event.kind == EVENT_ENDED && event.status == 0)
            return 0;
        if (event.kind != EVENT_NONE && event.kind != EVENT_STOPPED)
            return explain_failure(monitor_job, &event, err);
    }
    errno = ETIMEDOUT;
    return error_errno(err, "the guest did not come up within %u s",
                       (unsigned)((timeout_ms + 999) / 1000));
}

const char *guest_begin_job(struct arena *arena, int ledgers, struct ledger *ledger,
                            struct error *err)
{
    char *id = arena_alloc(arena, ID_SIZE);
    random_hex(id, ID_SIZE);
    guest_finish_monitor_jobs(ledgers);
    if (ledger_create(ledgers, arena_printf(arena, "errand-%s", id), ledger, err) < 0 ||
        backend_note_supervisor(ledger, err) < 0)
        return NULL;
    return id;
}

int guest_end_job(struct ledger *ledger, bool has_failed, struct error *err)
{
    struct error later;
    if (ledger->fd >= 0 && tear_down(ledger, has_failed ? &later : err) < 0)
        return -1;
    return has_failed ? -1 : 0;
}

int guest_run_monitor_job(struct backend_host *host, struct monitor_launch *launch, int ledgers,
                          int interrupt, struct error *err)
{
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    struct monitor_job monitor_job = {.output = -1};
    struct sandbox_handles handles;
    const char *id = guest_begin_job(host->arena, ledgers, &ledger, err);
    bool has_failed = !id || create(host, launch, id, &ledger, &monitor_job, err) < 0;
    monitor_launch_close(launch);
    has_failed = has_failed || linux_finish_preparing(monitor_job.sandbox, err) < 0 ||
                 linux_start(monitor_job.sandbox, &handles, err) < 0 ||
                 wait_for_end(&monitor_job, handles.events, interrupt, launch->timeout_ms, err) < 0;
    fd_close(&monitor_job.output);
    if (monitor_job.sandbox) {
        struct sandbox_report report = {0};
        linux_collect(monitor_job.sandbox, &report);
        json_decref(report.denials);
    }
    return guest_end_job(&ledger, has_failed, err);
}
