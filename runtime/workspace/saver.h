/*
 * The saver: a process beside each task_folder, which holds the task's files open. A
 * tmpfs lives as long as a descriptor of it does, so the files outlive the task and its supervisor.
 *
 * While the task runs, the saver autosaves, and makes the checkpoints that a cell asks for; the
 * supervisor's watchdog waits for neither. If the supervisor dies, it saves the files. If they
 * cannot be saved, it keeps them until they can. It is no child of the supervisor and has a session
 * of its own, so that killing a process tree or group misses it.
 *
 * Where a guest holds the files, the saver has only the host's copy. It asks for a sync ahead of
 * each autosave, and waits for the last sync if the supervisor dies.
 */
#pragma once

#include "runtime/workspace/store.h"

struct saver {
    pid_t pid;
    int channel; /* -1 without a saver; readable when it has answered */
};

#define SAVER_NONE ((struct saver){.channel = -1})

struct saver_setup {
    struct workspace_store *store; /* locked */
    const char *task;
    int files;
    int listener;     /* from session_begin */
    int death_notice; /* readable once the task is dead */
    int sync_channel; /* -1 unless a guest holds the files; the caller closes it */
    struct capture_options options;
    bool saves_on_request;     /* and makes no autosaves */
    bool needs_user_namespace; /* to read files whose mode shuts out their owner */
};

int saver_start(struct saver *saver, const struct saver_setup *setup, struct error *err);

/* Asks for a checkpoint. The answer is a new {record, skipped}, or NULL with the error. */
int saver_ask_for_checkpoint(const struct saver *saver, struct error *err);
json_t *saver_read_checkpoint(const struct saver *saver, struct error *err);
/* Waits until it is saving nothing, and stops its autosaves. False if it has gone. */
bool saver_pause(const struct saver *saver);
/* The files could not be saved, so it is to keep them. Call it once the lock is released. */
void saver_leave_files(struct saver *saver);
