/*
 * An autosave reads files while the task runs. It keeps the earlier version of a file that vanishes
 * under it, and of one whose mode shuts out its owner if there is neither root nor a user
 * namespace. A task's last checkpoint has neither limit. If that checkpoint cannot be stored, the
 * task stays quarantined, and the saver tries again every RETRY_INTERVAL_MS.
 */
#include "runtime/workspace/saver.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/detach.h"
#include "base/ipc/sync_channel.h"
#include "base/privilege/drop.h"
#include "runtime/files/unlock.h"
#include "runtime/ipc/ipc_msg.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/prune.h"
#include "runtime/workspace/session.h"

enum {
    /* With the time that two saves take, a power cut costs under a minute. */
    AUTOSAVE_INTERVAL_MS = 20 * 1000,
    FORK_WINDOW_MS = 60 * 1000,
    RETRY_INTERVAL_MS = 30 * 1000,
    TASK_DEATH_TIMEOUT_MS = 10 * 1000,
    RETRY_LEASE_MS = 60 * 60 * 1000
};

/* What the supervisor asks for is the body of a message of this kind. */
#define REQUEST_KIND IPC_MSG_ASSIGNMENT
enum saver_request {
    SAVER_CHECKPOINT = 'c',
    SAVER_PAUSE = 'p',
    SAVER_KEEP_FILES = 'k'
};

struct saver_process {
    struct saver_setup setup;
    int channel;
    int rescuer;          /* the connection of a writer that has the files, or -1 */
    struct manifest last; /* the base for the next save, once there has been one */
    uint64_t save_at;
    bool was_asked_to_keep;
    json_t *sync_asked_at; /* while an autosave waits for its sync */
    bool has_last_sync;
};

static void plan_autosave(struct saver_process *saver)
{
    saver->save_at =
        saver->setup.saves_on_request ? NO_DEADLINE : clock_now_ms() + AUTOSAVE_INTERVAL_MS;
}

static int save_live(struct saver_process *saver, bool commits, struct skips *skips,
                     struct error *err)
{
    struct saver_setup *setup = &saver->setup;
    struct capture_options options = setup->options;
    struct manifest saved = {0};
    options.is_live = true;
    /* Whatever the supervisor wants next, or its death, comes first. */
    options.interrupt = &saver->channel;
    options.skips = skips;
    int result = commits ? session_checkpoint(setup->store, setup->files, options, &saved, err)
                         : session_autosave(setup->store, setup->files, options,
                                            saver->sync_asked_at, &saved, err);
    manifest_free(result == 0 ? &saver->last : &saved);
    if (result == 0) {
        saver->last = saved;
        setup->options.base = &saver->last;
    }
    plan_autosave(saver);
    return result;
}

/* The supervisor has the task's secrets, and takes any out of the names that were skipped. */
static void make_checkpoint(struct saver_process *saver)
{
    struct skips skips = {0};
    struct error err;
    if (save_live(saver, true, &skips, &err) == 0) {
        json_t *answer = json_pack("{s:O}", "record", saver->setup.store->record);
        skips_report(&skips, "", answer);
        ipc_msg_send_json(saver->channel, IPC_MSG_ANSWER, answer, NULL);
    } else {
        ipc_msg_send_refusal(saver->channel, &err);
    }
    json_decref(skips.listed);
    /* A cell needs only its newest, but a fork reads the one that it asked for a moment later. */
    if (saver->setup.store->is_cells)
        workspace_prune(saver->setup.store, (struct retention){1, FORK_WINDOW_MS});
}

/* Returns false once the supervisor has gone. */
static bool hear_supervisor(struct saver_process *saver)
{
    AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
    int received = ipc_msg_receive(saver->channel, &message);
    if (received <= 0)
        return received < 0 && errno == EAGAIN;
    char request = *buffer_text(&message.body);
    if (request == SAVER_CHECKPOINT) {
        make_checkpoint(saver);
    } else if (request == SAVER_PAUSE) {
        saver->setup.saves_on_request = true;
        saver->save_at = NO_DEADLINE;
        ipc_msg_send(saver->channel, IPC_MSG_READY, NULL, 0, NULL);
    }
    saver->was_asked_to_keep |= request == SAVER_KEEP_FILES;
    return true;
}

/* Hands the files to another writer, and exits if that one says that they are saved. */
static void serve_rescuer(struct saver_process *saver)
{
    char byte = 0;
    if (saver->rescuer < 0) {
        saver->rescuer = accept4(saver->setup.listener, NULL, NULL, SOCK_CLOEXEC);
        send_with_fds(saver->rescuer, &byte, 1, (int[]){saver->setup.files, -1}, MSG_DONTWAIT);
        return;
    }
    int none[MAX_PASSED_FDS];
    if (receive_with_fds(saver->rescuer, &byte, 1, none) > 0)
        _exit(0);
    fd_close(&saver->rescuer);
}

static void autosave(struct saver_process *saver)
{
    struct skips skips = {0};
    save_live(saver, false, &skips, &(struct error){0});
    json_decref(skips.listed);
}

/* After a sync that failed, the last autosave is better than a copy that is half updated. */
static void hear_relay(struct saver_process *saver)
{
    struct saver_setup *setup = &saver->setup;
    enum sync_channel_message message = sync_channel_receive(setup->sync_channel);
    if (message == SYNC_CHANNEL_NOTHING)
        return;
    if (message == SYNC_CHANNEL_FINAL) {
        session_note_last_sync(setup->store);
        saver->has_last_sync = true;
    }
    if (message == SYNC_CHANNEL_CLOSED) {
        fd_close(&setup->sync_channel);
        setup->saves_on_request |= !saver->has_last_sync;
    }
    if (message == SYNC_CHANNEL_SYNCED && saver->sync_asked_at && !setup->saves_on_request)
        autosave(saver);
    json_decref(saver->sync_asked_at);
    saver->sync_asked_at = NULL;
    plan_autosave(saver);
}

static void begin_autosave(struct saver_process *saver)
{
    if (saver->setup.sync_channel < 0 || saver->has_last_sync) {
        autosave(saver);
        return;
    }
    saver->save_at = NO_DEADLINE;
    if (saver->sync_asked_at)
        return;
    saver->sync_asked_at = workspace_time_after(0);
    sync_channel_send(saver->setup.sync_channel, SYNC_CHANNEL_REQUEST);
}

/* Returns whether `channel`, which may be -1, is readable. */
static bool wait_serving(struct saver_process *saver, int channel)
{
    int others = saver->rescuer >= 0 ? saver->rescuer : saver->setup.listener;
    struct pollfd watched[] = {
        {channel, POLLIN}, {others, POLLIN}, {saver->setup.sync_channel, POLLIN}};
    poll(watched, COUNT_OF(watched), clock_timeout_ms(saver->save_at));
    if (watched[1].revents)
        serve_rescuer(saver);
    if (watched[2].revents && !watched[0].revents)
        hear_relay(saver);
    return watched[0].revents;
}

static void accompany_task(struct saver_process *saver)
{
    plan_autosave(saver);
    while (!wait_serving(saver, saver->channel) || hear_supervisor(saver))
        if (clock_now_ms() >= saver->save_at)
            begin_autosave(saver);
}

/* The channel ends with the guest's jail, whose init keeps the deadline. */
static void await_last_sync(struct saver_process *saver)
{
    saver->setup.saves_on_request = true;
    while (saver->setup.sync_channel >= 0 && !saver->has_last_sync &&
           fd_wait(saver->setup.sync_channel, POLLIN, NO_DEADLINE) > 0)
        hear_relay(saver);
    fd_close(&saver->setup.sync_channel);
}

/* Returns whether the files are saved, or are no longer wanted. */
static bool try_to_save(const struct saver_setup *setup, struct workspace_store *store)
{
    struct error err;
    bool is_saved = !workspace_store_was_fenced(store, &err) &&
                    workspace_store_find_newest(store, &err) == 0 &&
                    session_rescue(store, setup->task, setup->files, &err) == 0;
    workspace_store_close(store);
    return is_saved;
}

static bool try_again(const struct saver_setup *setup, const struct workspace_store *original)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    const struct workspace_claim claim = {
        .lease_ms = RETRY_LEASE_MS, .never_waits = true, .leaves_session = true};
    struct error err;
    if (access(original->checkpoints.path, F_OK) < 0)
        return errno == ENOENT;
    return workspace_store_locate_like(&store, &arena, original, &err) == 0 &&
           workspace_lock(&store, original->name, &claim, &err) == 0 && try_to_save(setup, &store);
}

static void outlive_supervisor(struct saver_process *saver)
{
    const struct saver_setup *setup = &saver->setup;
    const struct workspace_store original = *setup->store;
    await_last_sync(saver);
    fd_wait(setup->death_notice, POLLIN, clock_now_ms() + TASK_DEATH_TIMEOUT_MS);
    unlocks_undo(setup->files);
    if (saver->was_asked_to_keep)
        workspace_store_close(setup->store);
    else if (try_to_save(setup, setup->store))
        return;
    do {
        saver->save_at = clock_now_ms() + RETRY_INTERVAL_MS;
        while (clock_now_ms() < saver->save_at)
            wait_serving(saver, -1);
    } while (!try_again(setup, &original));
}

/* It must keep no pipe, lifeline or sandbox of the supervisor's open. */
static int fork_saver(const struct saver_setup *setup, int channel)
{
    struct workspace_store *store = setup->store;
    int kept[] = {channel,
                  setup->files,
                  setup->listener,
                  setup->death_notice,
                  setup->sync_channel,
                  store->workspaces.fd,
                  store->checkpoints.fd,
                  store->lock.fd,
                  store->holder_file,
                  setup->options.lower ? *setup->options.lower : -1};
    return fork_detached("sealcell-saver", kept, COUNT_OF(kept));
}

static _Noreturn void saver_main(struct saver_process saver)
{
    struct workspace_store *store = saver.setup.store;
    pid_t self = getpid();
    objects_open(&store->objects, store->checkpoints.fd);
    /* If this fails, each save lists such files as skipped. */
    if (saver.setup.needs_user_namespace)
        identity_read_own_files();
    if (workspace_lock_share(store) < 0 ||
        ipc_msg_send(saver.channel, IPC_MSG_READY, &self, sizeof self, NULL) < 0)
        _exit(1);
    accompany_task(&saver);
    outlive_supervisor(&saver);
    _exit(0);
}

static int receive(const struct saver *saver, struct ipc_msg *message)
{
    return fd_wait(saver->channel, POLLIN, NO_DEADLINE) > 0
               ? ipc_msg_receive(saver->channel, message)
               : -1;
}

int saver_start(struct saver *saver, const struct saver_setup *setup, struct error *err)
{
    AUTO_IPC_MSG struct ipc_msg ready = IPC_MSG_NONE;
    AUTO_FD int theirs = -1;
    bool is_connected =
        unlocks_share() == 0 && fd_socket_pair(SOCK_SEQPACKET, &saver->channel, &theirs) == 0;
    int forked = is_connected ? fork_saver(setup, theirs) : -1;
    if (forked == 0)
        saver_main((struct saver_process){*setup, theirs, .rescuer = -1});
    if (forked < 0)
        return error_errno(err, "cannot start the workspace's saver");
    fd_close(&theirs);
    if (receive(saver, &ready) <= 0 || ready.body.length != sizeof saver->pid)
        return error_set(err, "the workspace's saver did not start");
    memcpy(&saver->pid, ready.body.data, sizeof saver->pid);
    return 0;
}

static int ask(const struct saver *saver, char request)
{
    return ipc_msg_send(saver->channel, REQUEST_KIND, &request, 1, NULL);
}

static int has_gone(struct error *err)
{
    return error_coded(err, ERROR_CHECKPOINT_FAILED, "the workspace's saver has gone");
}

int saver_ask_for_checkpoint(const struct saver *saver, struct error *err)
{
    return ask(saver, SAVER_CHECKPOINT) < 0 ? has_gone(err) : 0;
}

json_t *saver_read_checkpoint(const struct saver *saver, struct error *err)
{
    AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
    AUTO_JSON *answer = receive(saver, &message) > 0 ? ipc_msg_json(&message) : NULL;
    if (answer && message.kind == IPC_MSG_ANSWER)
        return json_incref(answer);
    if (!answer)
        has_gone(err);
    else
        error_coded(err,
                    json_get_error_code(answer) == ERROR_WORKSPACE_FENCED ? ERROR_WORKSPACE_FENCED
                                                                          : ERROR_CHECKPOINT_FAILED,
                    "%s", json_get_string(answer, "message"));
    return NULL;
}

bool saver_pause(const struct saver *saver)
{
    if (ask(saver, SAVER_PAUSE) < 0)
        return false;
    for (;;) {
        AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
        if (receive(saver, &message) <= 0)
            return false;
        if (message.kind == IPC_MSG_READY)
            return true;
    }
}

void saver_leave_files(struct saver *saver)
{
    ask(saver, SAVER_KEEP_FILES);
    fd_close(&saver->channel);
}
