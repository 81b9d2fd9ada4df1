#include "programs/agent/sync_proc.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/protocol/sync_protocol.h"
#include "backends/microvm/agent/disk.h"
#include "backends/microvm/agent/idle_disk.h"
#include "backends/microvm/sync/sync.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "compiler/plan/guest.h"

/* A message to the task process. */
struct sync_news {
    int result; /* as sync_proc_hear returns it */
    struct error error;
};

struct sync_proc {
    int stream, news;
    uint64_t next_heartbeat;
    int roots[OWN_FOLDER_COUNT];
    int64_t sent_at_count[OWN_FOLDER_COUNT];       /* idle_disk_write_count before the last sync */
    struct sync_sender *senders[OWN_FOLDER_COUNT]; /* NULL for a folder that is not on the disk */
};

static void tell(const struct sync_proc *sync_proc, const struct sync_news *news)
{
    send(sync_proc->news, news, sizeof *news, MSG_NOSIGNAL);
}

static void note_progress(void *context, const struct sync_totals *so_far)
{
    struct sync_proc *sync_proc = context;
    (void)so_far;
    if (clock_now_ms() < sync_proc->next_heartbeat)
        return;
    sync_proc->next_heartbeat = clock_now_ms() + SYNC_HEARTBEAT_MS;
    tell(sync_proc, &(struct sync_news){0});
}

static int open_folders(struct sync_proc *sync_proc, unsigned folders, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    for (enum own_folder id = 0; id < OWN_FOLDER_COUNT; id++) {
        if (!(folders & 1U << id))
            continue;
        sync_proc->roots[id] = open(plan_guest_disk_dir(&arena, own_folder_paths[id]),
                                    O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (sync_proc->roots[id] < 0)
            return error_errno(err, "cannot open %s on the guest's disk", own_folder_paths[id]);
        sync_proc->sent_at_count[id] = -1;
        sync_proc->senders[id] =
            sync_sender_new(sync_proc->roots[id], (struct sync_send_options){0});
    }
    return 0;
}

static int copy_in(struct sync_proc *sync_proc, enum own_folder id, struct error *err)
{
    const struct sync_receive_options options = {.sets_owner = true,
                                                 .uid = INNER_ID,
                                                 .gid = INNER_ID,
                                                 .on_progress = note_progress,
                                                 .context = sync_proc};
    sync_proc->next_heartbeat = clock_now_ms() + SYNC_HEARTBEAT_MS;
    if (sync_receive(sync_proc->roots[id], sync_proc->stream, &options, NULL, err) !=
            SYNC_COMPLETE ||
        sync_sender_mark_synced(sync_proc->senders[id], err) < 0)
        return error_context(err, "copying %s into the guest", own_folder_paths[id]);
    return 0;
}

/* Without this, each autosave would cost a task that does nothing CPU time for every file. */
static bool is_idle(struct sync_proc *sync_proc, enum own_folder id)
{
    AUTO_FD int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int64_t before = sync_proc->sent_at_count[id];
    sync_proc->sent_at_count[id] = idle_disk_write_count(root, sync_proc->roots[id]);
    return before >= 0 && before == sync_proc->sent_at_count[id];
}

/* A sender that fails has told the host. A damaged disk must not replace the host's good copy. */
static int send_back(struct sync_proc *sync_proc, const struct sync_command *command,
                     struct error *err)
{
    struct sync_sender *sender = sync_proc->senders[command->folder];
    if (guest_disk_check(err) < 0)
        return -1;
    if (command->verb == SYNC_SEND_UNLESS_IDLE) {
        const uint8_t follows = !is_idle(sync_proc, command->folder);
        if (fd_write_all(sync_proc->stream, &follows, 1) < 0 || !follows)
            return 0;
    }
    if (command->verb == SYNC_SEND_ALL)
        sync_sender_forget(sender);
    const struct sync_filter filter = {sync_selection_wants, &command->selection};
    sync_send_part(sender, *command->selection.patterns ? filter : (struct sync_filter){0},
                   sync_proc->stream, NULL, &(struct error){0});
    return 0;
}

static int obey(struct sync_proc *sync_proc, const struct sync_command *command, struct error *err)
{
    if (command->verb == SYNC_END_OF_COPY_IN) {
        tell(sync_proc, &(struct sync_news){.result = 1});
        return 0;
    }
    if (command->folder >= OWN_FOLDER_COUNT || !sync_proc->senders[command->folder])
        return error_set(err, "the host named a folder that is not on the guest's disk");
    return command->verb == SYNC_COPY_IN ? copy_in(sync_proc, command->folder, err)
                                         : send_back(sync_proc, command, err);
}

static int serve(struct sync_proc *sync_proc, unsigned folders, struct error *err)
{
    struct sync_command command;
    umask(0);
    signal(SIGIO, SIG_IGN);
    /* If the machine runs out of memory, the task must die and not the way out for its files. */
    if (file_write_small(AT_FDCWD, "/proc/self/oom_score_adj", "-1000") < 0)
        return error_errno(err, "cannot shield the sync from the OOM killer");
    if (open_folders(sync_proc, folders, err) < 0)
        return -1;
    while (recv(sync_proc->stream, &command, sizeof command, MSG_WAITALL) == sizeof command)
        if (obey(sync_proc, &command, err) < 0)
            return -1;
    return error_set(err, "the host has ended the sync of the task's files");
}

/*
 * After a failure the stream stays open until the task process has passed the reason on, since the
 * host would otherwise hear only that the stream broke.
 */
static _Noreturn void sync_proc_main(struct sync_proc sync_proc, unsigned folders)
{
    struct sync_news failure = {.result = -1};
    serve(&sync_proc, folders, &failure.error);
    tell(&sync_proc, &failure);
    for (;;)
        pause();
}

int sync_proc_start(const struct plan *plan, int stream, struct error *err)
{
    AUTO_FD int taken = stream;
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    pid_t child = fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 ? -1 : fork();
    if (child < 0)
        return error_errno(err, "cannot start the sync of the task's files");
    if (child > 0)
        return fd_take(&ours);
    for (int fd = STDERR_FILENO + 1; fd < taken || fd < theirs; fd++)
        if (fd != taken && fd != theirs)
            close(fd);
    closefrom((taken > theirs ? taken : theirs) + 1);
    sync_proc_main((struct sync_proc){taken, theirs}, sync_folders(plan));
}

int sync_proc_hear(int news, struct error *err)
{
    struct sync_news heard;
    if (TEMP_FAILURE_RETRY(recv(news, &heard, sizeof heard, 0)) != sizeof heard)
        return error_set(err, "the process that syncs the task's files has died");
    *err = heard.error;
    return heard.result;
}
