/*
 * Changes come back only for the folders that the supervisor has said it will read. Each saver has
 * its own channel to the relay, so it can ask for a sync, and hear that the last one is complete,
 * even if the supervisor has died.
 *
 * In that case the relay closes every stream but the sync's, has the agent kill the task, and takes
 * the last sync. Init ends the jail if that takes longer than a full disk may.
 *
 * For artifacts alone, only what their patterns can match is sent. A sync while the task runs
 * counts against its cpu and cpus limits, and the last one counts against no limit. A guest counts
 * as lost if the last sync passes its bound, or the host cannot store it. If an earlier sync passes
 * its bound, only the cell's checkpoint, pause or fork fails.
 */
#include "programs/relay/syncs.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/protocol/sync_protocol.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/sync_channel.h"
#include "compiler/plan/guest.h"

void syncs_init(struct syncs *syncs, const struct plan *plan, int control)
{
    *syncs = (struct syncs){.plan = plan, .control = control, .jobs = -1};
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++)
        syncs->savers[id] = -1;
    /* It is for the worker alone. */
    if (plan->guest_disk.exists)
        fcntl(JAIL_WORKSPACE_FD, F_SETFD, FD_CLOEXEC);
}

static int run_worker(struct sync_worker_setup setup, int log, struct error *err)
{
    const int kept[] = {setup.jobs, setup.stream, JAIL_WORKSPACE_FD};
    if (child_keep_descriptors(log, kept, COUNT_OF(kept), err) < 0)
        return -1;
    return sync_worker_serve(&setup, err);
}

int syncs_start(struct syncs *syncs, struct mux *mux, int log, struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int stream = -1;
    AUTO_FD int jobs = -1;
    if (sync_folders(syncs->plan) == 0)
        return 0;
    syncs->progress = mmap(NULL, sizeof *syncs->progress, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (syncs->progress == MAP_FAILED || fd_socket_pair(SOCK_STREAM, &ours, &stream) < 0 ||
        fd_socket_pair(SOCK_SEQPACKET, &syncs->jobs, &jobs) < 0)
        return error_errno(err, "cannot make the stream for the guest's disk");
    if (child_fork(&syncs->worker, "the sync of the task's files", err) < 0)
        return -1;
    if (syncs->worker.pid == 0)
        child_exit(
            run_worker((struct sync_worker_setup){syncs->plan, jobs, stream, syncs->progress}, log,
                       syncs->worker.failure));
    close(JAIL_WORKSPACE_FD);
    mux_expect(mux, STREAM_SYNC, STREAM_SOCKET);
    mux_attach(mux, STREAM_SYNC, fd_take(&ours));
    return 0;
}

void syncs_copy_in(struct syncs *syncs)
{
    const struct sync_job job = {SYNC_JOB_COPY_IN, sync_folders(syncs->plan)};
    send(syncs->jobs, &job, sizeof job, MSG_NOSIGNAL);
}

void syncs_note_start(struct syncs *syncs)
{
    const struct sync_job job = {SYNC_JOB_END_COPYING};
    send(syncs->jobs, &job, sizeof job, MSG_NOSIGNAL);
    syncs->may_fetch = true;
}

void syncs_select(struct syncs *syncs, const struct sync_selection *selection)
{
    syncs->selection = syncs->kept & 1U << OWN_WORKSPACE ? (struct sync_selection){0} : *selection;
}

void syncs_keep(struct syncs *syncs, enum own_folder folder, int saver)
{
    syncs->kept |= sync_folders(syncs->plan) & 1U << folder;
    if (saver < 0)
        return;
    fd_close(&syncs->savers[folder]);
    syncs->savers[folder] = saver;
}

void syncs_keep_only_for_savers(struct syncs *syncs)
{
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++)
        if (syncs->savers[id] < 0)
            syncs->kept &= ~(1U << id);
}

void syncs_begin_wait(struct syncs *syncs)
{
    if (!syncs->kept)
        return;
    syncs->wait.ticked_at = clock_now_ms();
    syncs->wait.spent_ms = 0;
    syncs->wait.bytes_before = syncs->progress->bytes;
    syncs->wait.scanned_before = syncs->progress->scanned;
}

void syncs_hold(struct syncs *syncs, int64_t serial)
{
    syncs->unanswered = serial;
    syncs->is_held = true;
    syncs_begin_wait(syncs);
}

void syncs_release(struct syncs *syncs)
{
    syncs->is_held = false;
    syncs->unanswered = 0;
    syncs->wait.ticked_at = 0;
}

bool syncs_write_back(struct syncs *syncs, int64_t serial)
{
    if (syncs->unanswered && serial == syncs->unanswered) {
        syncs->unanswered = 0;
        syncs->queued.job.folders |= syncs->kept;
        syncs->queued.write_back = syncs->kept ? serial : 0;
    }
    return syncs->kept != 0;
}

void syncs_fetch_last(struct syncs *syncs)
{
    if (syncs->running.is_last || syncs->is_finished)
        return;
    syncs->queued.job.folders |= syncs->kept;
    syncs->queued.is_last = true;
}

/* Every entry so far counts, since the guest must look at each one to find what has changed. */
bool syncs_are_overdue(const struct syncs *syncs)
{
    const struct sync_totals *progress = syncs->progress;
    uint64_t entries = progress->entries + progress->scanned - syncs->wait.scanned_before;
    uint64_t earned_ms = sync_earned_ms(entries, progress->bytes - syncs->wait.bytes_before);
    return syncs->wait.spent_ms > MIN(SYNC_PATIENCE_MS + earned_ms, sync_timeout_ms(syncs->plan));
}

void syncs_begin_cpu_bound(struct syncs *syncs, uint64_t used_ms)
{
    syncs->cpu.used_ms = used_ms;
    syncs->cpu.earned_ms = sync_earned_ms(syncs->progress->entries, syncs->progress->bytes);
    syncs->cpu.unpaid_ms = 0;
}

bool syncs_charge_cpu(struct syncs *syncs, uint64_t used_ms)
{
    const struct sync_totals progress = *syncs->progress;
    uint64_t earned_ms = sync_earned_ms(progress.entries, progress.bytes);
    uint64_t owed_ms = syncs->cpu.unpaid_ms + (used_ms - syncs->cpu.used_ms);
    syncs->cpu.unpaid_ms = owed_ms - MIN(owed_ms, earned_ms - syncs->cpu.earned_ms);
    syncs->cpu.used_ms = used_ms;
    syncs->cpu.earned_ms = earned_ms;
    /* Earlier scans count too: one that is still under way may have sent its claims already. */
    return syncs->cpu.unpaid_ms <=
           SYNC_PATIENCE_MS + sync_scan_cpu_ms(syncs->plan, progress.scanned);
}

static void tell_supervisor(const struct syncs *syncs, const struct guest_event *guest_event)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_event_encode(guest_event, &bytes);
    send(syncs->control, bytes.data, bytes.length, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* For news that can be left out. It must not fill the socket of a supervisor that is stopped. */
static void mention(const struct syncs *syncs, const struct guest_event *guest_event)
{
    int unread;
    if (ioctl(syncs->control, SIOCOUTQ, &unread) == 0 && unread == 0)
        tell_supervisor(syncs, guest_event);
}

static bool may_begin(const struct syncs *syncs)
{
    const struct sync_demand *queued = &syncs->queued;
    if (!queued->job.folders || syncs->running.job.folders || syncs->is_finished)
        return false;
    return queued->is_last || queued->write_back || !syncs->is_held;
}

uint64_t syncs_want(struct syncs *syncs, struct pollfd entries[SYNCS_POLL_COUNT])
{
    if (may_begin(syncs)) {
        syncs->running = syncs->queued;
        syncs->running.job.selection = syncs->selection;
        syncs->running.job.is_thorough = syncs->running.is_last || syncs->running.write_back;
        syncs->running.began_at = time(NULL);
        syncs->queued = (struct sync_demand){0};
        send(syncs->jobs, &syncs->running.job, sizeof syncs->running.job, MSG_NOSIGNAL);
    }
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++)
        entries[id] = (struct pollfd){syncs->may_fetch ? syncs->savers[id] : -1, POLLIN};
    entries[OWN_FOLDER_COUNT] = (struct pollfd){syncs->jobs, POLLIN};
    return syncs->wait.ticked_at ? syncs->wait.ticked_at + SYNC_HEARTBEAT_MS : NO_DEADLINE;
}

static void hear_saver(struct syncs *syncs, enum own_folder id)
{
    enum sync_channel_message message = sync_channel_receive(syncs->savers[id]);
    if (message == SYNC_CHANNEL_CLOSED)
        fd_close(&syncs->savers[id]);
    if (message != SYNC_CHANNEL_REQUEST)
        return;
    syncs->queued.job.folders |= 1U << id;
    syncs->queued.savers |= 1U << id;
}

static void answer_savers(const struct syncs *syncs, const struct sync_demand *done,
                          unsigned synced)
{
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++) {
        bool is_synced = synced & 1U << id;
        if (done->is_last && is_synced)
            sync_channel_send(syncs->savers[id], SYNC_CHANNEL_FINAL);
        else if (done->savers & 1U << id)
            sync_channel_send(syncs->savers[id],
                              is_synced ? SYNC_CHANNEL_SYNCED : SYNC_CHANNEL_FAILED);
    }
}

static void finish_job(struct syncs *syncs, const struct sync_outcome *outcome)
{
    const struct sync_demand done = syncs->running;
    syncs->running = (struct sync_demand){0};
    const struct guest_event synced = {GUEST_EVENT_SYNCED,
                                       .folders = done.job.folders & ~outcome->failed,
                                       .has_failed = outcome->failed != 0,
                                       .event.error = outcome->error,
                                       .synced_at = done.began_at,
                                       .is_last = done.is_last};
    answer_savers(syncs, &done, synced.folders);
    if (done.is_last) {
        syncs->is_finished = true;
        syncs->final = synced;
        return;
    }
    mention(syncs, &synced);
    if (done.write_back)
        tell_supervisor(syncs, &(struct guest_event){
                                   GUEST_EVENT_WRITTEN_BACK, .serial = done.write_back,
                                   .has_failed = synced.has_failed, .event.error = outcome->error});
}

/* A tick that comes late counts as two, so time for which the jail was stopped is left out. */
static void tick(struct syncs *syncs)
{
    uint64_t now = clock_now_ms();
    if (!syncs->wait.ticked_at || now < syncs->wait.ticked_at + SYNC_HEARTBEAT_MS)
        return;
    syncs->wait.spent_ms += MIN(now - syncs->wait.ticked_at, UINT64_C(2) * SYNC_HEARTBEAT_MS);
    syncs->wait.ticked_at = now;
    /* A guest that never answers a WRITE_BACK gets no more time for it. */
    bool is_at_work = !syncs->is_held || syncs->running.job.folders;
    if (is_at_work && !syncs_are_overdue(syncs))
        mention(syncs, &(struct guest_event){GUEST_EVENT_SYNCING});
}

void syncs_move(struct syncs *syncs, const struct pollfd entries[SYNCS_POLL_COUNT])
{
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++)
        if (entries[id].revents)
            hear_saver(syncs, id);
    if (entries[OWN_FOLDER_COUNT].revents) {
        struct sync_outcome outcome;
        if (recv(syncs->jobs, &outcome, sizeof outcome, 0) == sizeof outcome)
            finish_job(syncs, &outcome);
        else
            fd_close(&syncs->jobs); /* the relay reaps the worker, and says why it ended */
    }
    tick(syncs);
}
