#include "programs/relay/sync_worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/protocol/sync_protocol.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"

/* An input's folders may take no room on the host, and so can pass `disk` in the guest. */
enum {
    UNCOUNTED_BYTES = 16 << 20
};

struct sync_worker {
    struct sync_worker_setup setup;
    struct sync_totals before;       /* the progress when the current sync began */
    struct sync_selection selection; /* of the current job */
    bool is_thorough;                /* as the current job says */
    struct synced_folder {
        int root;
        struct sync_sender *sender;
        bool needs_all; /* the last sync from the guest failed */
    } folders[OWN_FOLDER_COUNT];
};

static int open_folder(struct sync_worker *worker, enum own_folder id, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct synced_folder *folder = &worker->folders[id];
    const char *path = own_folder_paths[id];
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    if ((folder->root = open(path_join(&arena, JAIL_TASK, path + 1), flags)) < 0)
        return error_errno(err, "cannot open %s", path);
    folder->sender = sync_sender_new(id == OWN_WORKSPACE ? JAIL_WORKSPACE_FD : folder->root,
                                     (struct sync_send_options){.may_unlock = true});
    return 0;
}

static int send_command(const struct sync_worker *worker, enum sync_verb verb, enum own_folder id,
                        struct error *err)
{
    struct sync_command command = {(uint8_t)verb, (uint8_t)id};
    if (id == OWN_WORKSPACE)
        command.selection = worker->selection;
    if (fd_write_all(worker->setup.stream, &command, sizeof command) < 0)
        return error_errno(err, "cannot reach the guest");
    return 0;
}

static void note_progress(void *context, const struct sync_totals *so_far)
{
    const struct sync_worker *worker = context;
    *worker->setup.progress = (struct sync_totals){worker->before.entries + so_far->entries,
                                                   worker->before.bytes + so_far->bytes,
                                                   worker->before.scanned + so_far->scanned};
}

static int copy_in(struct sync_worker *worker, unsigned folders, struct error *err)
{
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++) {
        const struct synced_folder *folder = &worker->folders[id];
        struct sync_totals totals = {0};
        if (!(folders & 1U << id))
            continue;
        if ((!folder->sender && open_folder(worker, id, err) < 0) ||
            send_command(worker, SYNC_COPY_IN, id, err) < 0 ||
            sync_send(folder->sender, worker->setup.stream, &totals, err) < 0)
            return error_context(err, "copying %s into the guest", own_folder_paths[id]);
        worker->before = *worker->setup.progress;
        note_progress(worker, &totals);
    }
    return send_command(worker, SYNC_END_OF_COPY_IN, 0, err);
}

/* What the guest sends must meet the mounts of `readonly workspace`, so the way past them goes. */
static void end_copying(struct sync_worker *worker)
{
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++) {
        if (worker->folders[id].sender)
            sync_sender_free(worker->folders[id].sender);
        worker->folders[id].sender = NULL;
    }
    close(JAIL_WORKSPACE_FD);
}

/* Returns 1 if a sync follows, and 0 if the guest has nothing to send. */
static int ask_for_changes(const struct sync_worker *worker, enum own_folder id, struct error *err)
{
    enum sync_verb verb = worker->folders[id].needs_all ? SYNC_SEND_ALL
                          : worker->is_thorough         ? SYNC_SEND_CHANGES
                                                        : SYNC_SEND_UNLESS_IDLE;
    uint8_t follows = 1;
    if (send_command(worker, verb, id, err) < 0)
        return -1;
    if (verb == SYNC_SEND_UNLESS_IDLE &&
        TEMP_FAILURE_RETRY(read(worker->setup.stream, &follows, 1)) != 1)
        return error_set(err, "the guest has ended the sync");
    return follows != 0;
}

static enum sync_result fetch(struct sync_worker *worker, enum own_folder id, struct error *err)
{
    struct synced_folder *folder = &worker->folders[id];
    uint64_t bytes = plan_guest_disk_capacity(worker->setup.plan, LIMIT_DISK);
    const struct sync_receive_options options = {.max_bytes = bytes ? bytes + UNCOUNTED_BYTES : 0,
                                                 .max_files =
                                                     plan_guest_disk_names(worker->setup.plan),
                                                 .on_progress = note_progress,
                                                 .context = worker};
    struct sync_totals totals = {0};
    worker->before = *worker->setup.progress;
    int follows = ask_for_changes(worker, id, err);
    if (follows == 0)
        return SYNC_COMPLETE;
    enum sync_result result =
        follows < 0 ? SYNC_BROKEN
                    : sync_receive(folder->root, worker->setup.stream, &options, &totals, err);
    note_progress(worker, &totals);
    folder->needs_all = result != SYNC_COMPLETE;
    if (result != SYNC_COMPLETE)
        error_context(err, "fetching %s from the guest", own_folder_paths[id]);
    return result;
}

static int fetch_each(struct sync_worker *worker, unsigned folders, struct sync_outcome *out)
{
    out->failed = 0;
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++) {
        struct error err;
        enum sync_result result = folders & 1U << id ? fetch(worker, id, &err) : SYNC_COMPLETE;
        if (result != SYNC_COMPLETE)
            *out = (struct sync_outcome){out->failed | 1U << id, err};
        if (result == SYNC_BROKEN)
            return -1;
    }
    return 0;
}

/* A folder that fails is tried once more, whole, after the others have given up their old files. */
static int fetch_and_answer(struct sync_worker *worker, unsigned folders, struct error *err)
{
    struct sync_outcome outcome = {0};
    if (fetch_each(worker, folders, &outcome) < 0 ||
        fetch_each(worker, outcome.failed, &outcome) < 0) {
        *err = outcome.error;
        return -1;
    }
    send(worker->setup.jobs, &outcome, sizeof outcome, 0);
    return 0;
}

int sync_worker_serve(const struct sync_worker_setup *setup, struct error *err)
{
    struct sync_worker worker = {.setup = *setup};
    struct sync_job job;
    umask(0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    while (TEMP_FAILURE_RETRY(recv(setup->jobs, &job, sizeof job, 0)) == sizeof job) {
        worker.selection = job.selection;
        worker.is_thorough = job.is_thorough;
        if (job.kind == SYNC_JOB_END_COPYING)
            end_copying(&worker);
        else if ((job.kind == SYNC_JOB_COPY_IN ? copy_in : fetch_and_answer)(&worker, job.folders,
                                                                             err) < 0)
            return -1;
    }
    return 0;
}
