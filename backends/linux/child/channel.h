/* Messages between the supervisor and init, over a SOCK_SEQPACKET pair. Safe before exec. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/ipc/fd_passing.h"

enum message_type {
    /* From init. */
    MESSAGE_PREPARED, /* descriptors: the workspace, then any terminal */
    MESSAGE_TMP,   /* precedes that if the spec has `hands_over_tmp`; descriptor: the tmp folder */
    MESSAGE_LAYER, /* the same for `hands_over_layer`; descriptors: the root, then any upper folder
                    */
    MESSAGE_SETUP_FAILED, /* `text`; `value` is 1 if the host is at fault, not the task */
    MESSAGE_STARTED,      /* descriptor: any seccomp listener */
    MESSAGE_EXEC_FAILED,  /* `value` is the errno */
    MESSAGE_STOPPED,
    MESSAGE_ENDED,   /* `value` is the wait status */
    MESSAGE_EXPIRED, /* the supervisor missed the wall limit, so init ended the task */
    MESSAGE_EMPTY,
    /* From the supervisor. */
    MESSAGE_SIGNAL,    /* send `value` to the command's process group */
    MESSAGE_LINGER,    /* do not end the task when the command ends */
    MESSAGE_WIND_DOWN, /* give the command `value` seconds to end by itself, should we go away */
};

struct rootfs_report {
    uint64_t disk_used; /* before the task has written anything */
    bool lower_is_input, has_lower;
};

struct message {
    enum message_type type;
    int value;
    bool leaves_processes;       /* ENDED: others are still running, and will be killed */
    uint64_t mount_namespace;    /* PREPARED: its id, or 0 where the kernel has none */
    struct rootfs_report rootfs; /* PREPARED */
    char text[sizeof((struct error *)0)->message];
};

/* Entries of `fds` that are -1 are not sent. It may be NULL. */
int channel_send(int channel, const struct message *message, const int fds[MAX_PASSED_FDS]);
int channel_send_value(int channel, enum message_type type, int value);
/* Never blocks. 1 for a message, 0 at the end, -1 with errno. Missing descriptors are -1. */
int channel_receive(int channel, struct message *message, int fds[MAX_PASSED_FDS]);
