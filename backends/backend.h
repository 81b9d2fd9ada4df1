/*
 * The one interface to every kind of sandbox. The runtime calls, in order: probe, create,
 * open_workspace (to put files in), finish_preparing, start, next_event and signal while the task
 * runs, collect, destroy, verify, and leave. After a failure it skips ahead to collect.
 */
#pragma once

#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>

#include "backends/host_check.h"
#include "backends/ledger.h"
#include "backends/proof.h"
#include "backends/trace.h"
#include "base/ipc/loopback.h"
#include "compiler/plan/plan.h"

struct backend_host; /* what a probe found */
struct sandbox;      /* both live in the arena given to probe */

/* The content of a file that the plan generates, named by its mount's source or else its target. */
struct made_up_file {
    const char *name, *bytes;
    size_t length;
};

enum cover_kind {
    COVER_HIDDEN,   /* what is there cannot be read or changed */
    COVER_READONLY, /* with all that lies beneath it */
    COVER_COPY, /* a file becomes a symbolic link to a private copy, which the task may change */
};

/* A mount on something that exists in a project. It cannot be moved, nor can the folders above it.
 */
struct cover {
    const char *path; /* relative to the project, or absolute in a git folder outside it */
    enum cover_kind kind;
    bool is_closed; /* a hidden folder cannot be opened; else it looks empty */
};
typedef LIST(struct cover) cover_list;

/*
 * Overlayfs needs a few inodes of its own to replace a file, so a full layer could not be restored.
 * With `restores_layer`, a tmpfs gets this many beyond the `files` limit, for the caller to use up.
 */
enum {
    LAYER_SPARE_INODES = 8
};

struct sandbox_spec {
    const struct plan *plan;
    const char *id;
    char *const *argv; /* empty for a command that comes later: see late_command.h */
    uint64_t idle_ms;  /* how long it may wait for that */
    const char *cwd;   /* relative to the workspace; "" for the workspace itself */
    int stdio[3];      /* pipe ends, or -1 for the task's terminal; the caller closes them */
    /* A tree of this user's that the workspace may be an overlay on, where the target has `idmap`;
     * or NULL. */
    const char *lower;
    bool lower_is_input;  /* `lower` is a snapshot of the plan's input, to be shown in its place */
    int egress_listeners; /* for egress_listener.h, or -1; the caller closes it too */
    env_rule_list variables; /* laid over the plan's */
    char **environment;      /* instead of both, unless NULL */
    int interrupt;           /* readable when the caller would rather not wait any longer; or -1 */
    LIST(int) passed_fds;    /* a monitor's command keeps these, under the same numbers */
    struct trace *trace;     /* to fill while the task runs, or NULL; not for a guest */
    LIST(struct made_up_file) files;
    const cover_list *covers; /* for a project, else NULL; not read before finish_preparing */
    bool hands_over_tmp;      /* see open_tmp */
    bool hands_over_layer;    /* see take_layer */
    bool hands_over_upper;    /* see open_upper */
    bool restores_layer;      /* the caller changes the layer before finish_preparing */
    struct termios terminal_modes;
    struct winsize terminal_size;
};

/* Whether the task's terminal is its stdin but not its stdout, as in a pipeline. */
static inline bool spec_shares_terminal(const struct sandbox_spec *spec)
{
    return spec->stdio[0] < 0 && spec->stdio[1] >= 0;
}

/* An upper folder has this xattr if overlayfs keeps its own there as trusted.*, and not user.*. */
#define UPPER_TRUSTED_MARK "trusted.sealcell"

struct workspace {
    int dir;   /* the sandbox owns it */
    uid_t uid; /* who must own what is put there */
    gid_t gid;
    bool has_lower;        /* it is an overlay on the spec's `lower`; else it starts empty */
    bool may_have_mounts;  /* and links, for grants beneath it: so may the tmp folder */
    const char *host_path; /* where it is a folder that outlasts every process; else NULL */
    /*
     * With a project: the task's own folder in which the caller puts the file of each COVER_COPY,
     * named by the cover's index in decimal. The sandbox owns it.
     */
    int copies;
};

struct sandbox_handles {
    int events;   /* readable when next_event has something; the sandbox owns it */
    int terminal; /* the master side, or -1; the caller owns it */
};

/* Once a guest's task has read this much, the supervisor offers input without EVENT_INPUT_READ. */
enum {
    GUEST_READ_AHEAD_AFTER = 1024 * 1024,
    GUEST_REPORTS_READS_UP_TO = 2 * GUEST_READ_AHEAD_AFTER /* bytes delivered to it */
};

enum sandbox_event_kind {
    EVENT_NONE,
    EVENT_ENDED,        /* the command exited or was killed: `status`, as from wait(2) */
    EVENT_STOPPED,      /* the command was stopped by a signal */
    EVENT_INPUT_READ,   /* a guest's task has read `input_read` bytes of its stdin in all */
    EVENT_EMPTY,        /* after SIGNAL_ALL_AND_LINGER: no process is left */
    EVENT_EXEC_FAILED,  /* `status` is execve's errno */
    EVENT_SETUP_FAILED, /* `error`; the command never began */
    EVENT_LIMIT,        /* the task reached `limit`, and must be ended */
    EVENT_SYSCALL,      /* the task made `syscall`, which a kill rule names, and must be ended */
    EVENT_CRASHED,      /* the sandbox died */
};

struct sandbox_event {
    enum sandbox_event_kind kind;
    int status;
    int64_t input_read;
    enum limit_id limit;
    const char *syscall;
    struct error error;
};

enum signal_scope {
    SIGNAL_COMMAND,        /* its process group */
    SIGNAL_ALL_AND_LINGER, /* every process; the others may then outlive the command */
    SIGNAL_FOREGROUND,     /* the terminal's job; only for a guest's kernel with `mute_terminals` */
};

#define UNMEASURED (-1)

/* The task's own folders. A guest may hold them on a disk of its own: see struct write_back. */
enum own_folder {
    OWN_WORKSPACE,
    OWN_TMP,
    OWN_SHM,
    OWN_FOLDER_COUNT
};

/* What a guest took with it when it was lost. */
struct lost_changes {
    bool in[OWN_FOLDER_COUNT]; /* the folder was to be kept, and lacks the task's last changes */
    time_t synced_at;          /* the host's workspace has all that was written before this */
    const char *cause;         /* NULL if nothing was lost */
};

/* What a task wrote last to one stream. It follows all that is in the caller's pipe or terminal. */
struct last_output {
    const char *bytes;
    size_t length;
};

enum {
    TASK_OUTPUT_COUNT = 3 /* stdout, stderr, and a terminal that is only its stdin */
};

struct sandbox_report {
    int64_t cpu_time_ms, peak_memory_bytes, process_count_peak, disk_bytes;
    int64_t peak_resident_bytes; /* unlike peak_memory_bytes, without files that are only cached */
    bool out_of_memory;
    bool killed_background;    /* processes were still running when the command ended */
    bool all_dead;             /* every process was seen to end, so its files can change no more */
    bool reached[LIMIT_COUNT]; /* the kernel refused something because of this limit */
    bool counts_input;         /* stdin went on beyond its pipe, and the task read `input_read` */
    int64_t input_read;
    bool saw_syscalls; /* so one that is not in `denials` was not denied */
    json_t *denials;   /* an array of {kind, name, count}; the caller owns it */
    struct lost_changes lost;
    struct last_output last_output[TASK_OUTPUT_COUNT]; /* in the arena given to probe */
    bool lost_held_output; /* a guest ended without handing over any output that it still held */
};

/*
 * Gets the task's changes out of a guest, from its page cache and its own disk, and into the host's
 * folders. None of these blocks.
 */
struct write_back {
    /*
     * Says that the caller will read this folder; no other is brought up to date. That is then done
     * for each `begin`, and in `collect`. Unless `sync_channel` is NULL, it is set for a saver
     * (base/ipc/sync_channel.h), or left alone if the host sees each write at once. While a saver
     * has such a channel, the sandbox hands the folder over even if the supervisor dies. If there
     * are `patterns`, the caller will read only what matches them.
     */
    int (*keep)(struct sandbox *sandbox, enum own_folder folder, string_list patterns,
                int *sync_channel, struct error *err);
    /* If it `freezes`, the task changes nothing more until `end`. The sandbox must not be paused.
     */
    void (*begin)(struct sandbox *sandbox, bool freezes);
    /* As of the last next_event: 1 once it is done, 0, or -1 if it failed or is overdue. */
    int (*check)(struct sandbox *sandbox, struct error *err);
    void (*end)(struct sandbox *sandbox);
};

struct backend {
    enum isolation isolation; /* its name is the backend's */
    bool needs_kvm;           /* without /dev/kvm it emulates, which is no security boundary */

    /*
     * Fills `target` as a successful probe would, for answering questions about a policy. It needs
     * no backend that works here, opens no socket and starts no monitor.
     */
    int (*describe)(struct arena *arena, const struct policy *policy, struct plan_target *target,
                    struct error *err);
    /* These three may be NULL. The runtime calls them through the backends_ functions below. */
    void (*protect)(struct arena *arena, const struct policy *policy, struct plan_target *target);
    void (*recover)(struct arena *arena);
    void (*check_host)(struct arena *arena, diagnosis_list *diagnoses);

    /* The monitors that this host has besides the chosen one, by name. May be NULL. */
    string_list (*other_monitors)(struct arena *arena);

    /* Fills `target`, adding to its protected directories. Fails if it cannot work here. */
    int (*probe)(struct arena *arena, struct plan_target *target, struct backend_host **host,
                 struct error *err);
    void (*leave)(struct backend_host *host);

    /* Sets `out` even when it fails. Preparation goes on in the background. */
    int (*create)(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                  struct sandbox **out, struct error *err);
    int (*open_workspace)(struct sandbox *sandbox, struct workspace *out, struct error *err);
    /* The same for the tmp folder, which is the home too, if the spec has `hands_over_tmp`. */
    int (*open_tmp)(struct sandbox *sandbox, struct workspace *out, struct error *err);
    /*
     * If the spec has `hands_over_layer`: the task's writable root, without the mounts on it, as an
     * O_PATH descriptor that the caller owns. It must be closed before `destroy`.
     */
    int (*take_layer)(struct sandbox *sandbox, struct error *err);
    /*
     * As open_workspace, for the upper folder of that root, if the spec has `hands_over_upper` too.
     * It is only to be read. It has no redirects, so the task cannot rename a folder of the image.
     */
    int (*open_upper)(struct sandbox *sandbox, struct workspace *out, struct error *err);
    int (*finish_preparing)(struct sandbox *sandbox, struct error *err);
    /*
     * A descriptor, owned by the sandbox, that becomes readable if it dies while waiting to start.
     */
    int (*death_notice)(struct sandbox *sandbox);
    /* No user code runs before this. */
    int (*start)(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err);

    void (*next_event)(struct sandbox *sandbox, struct sandbox_event *out); /* never blocks */
    void (*signal)(struct sandbox *sandbox, enum signal_scope scope, int signal);
    void (*pause)(struct sandbox *sandbox, bool paused);
    /* NULL where the host sees each write at once. */
    const struct write_back *write_back;
    /*
     * Masks a denied path again, once the host has replaced it: 1, or 0 if it needs no mask. NULL
     * where a running task's mounts cannot be changed.
     */
    int (*cover)(struct sandbox *sandbox, const char *path, struct error *err);
    /* The same for one of the spec's covers. Every backend has it, but it may fail. */
    int (*cover_again)(struct sandbox *sandbox, size_t index, struct error *err);
    /*
     * Begins a TCP connection to `port` on the running task's loopback, in whichever address family
     * has the server. loopback_dial_advance then gives the socket. It never blocks. Returns -1 with
     * errno: EACCES unless the policy has a `listen` line for the port.
     */
    int (*connect)(struct sandbox *sandbox, uint16_t port, struct loopback_dial *out);
    /* Under a `cpu` limit, the latest sample. Samples are about a tenth of it apart, or less. */
    uint64_t (*sampled_cpu_ms)(const struct sandbox *sandbox);
    /* A new array of {pid, name, state, waiting_on}. */
    json_t *(*list_processes)(struct sandbox *sandbox);
    /* While it runs: sets the denials so far, `saw_syscalls`, and if asked, `reached`. */
    void (*observe)(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out);
    /* Kills every process, waits for them under a deadline, measures, and frees the sandbox. */
    void (*collect)(struct sandbox *sandbox, struct sandbox_report *out);

    /* These need only the ledger. destroy can be repeated; verify only reads. */
    int (*destroy)(struct ledger *ledger, struct error *err);
    void (*verify)(struct ledger *ledger, struct cleanup_proof *proof);
};

/* For messages and help. */
#define BACKEND_NAMES "process, namespace, gvisor or microvm"

/* An unknown name is an error; no other backend is ever offered in its place. */
const struct backend *backend_find(const char *name, struct error *err);

/*
 * Hides the files that any backend keeps on the host, such as cached guest kernels. A task on one
 * backend could otherwise change what a later task runs on another.
 */
void backends_protect(struct arena *arena, const struct policy *policy, struct plan_target *target);
/* Removes what a killed supervisor left outside any task's ledger, such as a half-built cache. */
void backends_recover(struct arena *arena);
/* Tries each mechanism that the backends need, for `sealcell doctor`. */
void backends_check_host(struct arena *arena, diagnosis_list *diagnoses);

/*
 * For a program whose children are supervisors. A cgroup v2 group that has child groups cannot also
 * hold processes, so this moves the caller into a leaf group, once for all of its children. It may
 * set `host` even when it fails; backend_release_room undoes it, and takes NULL.
 */
int backend_make_room_for_children(struct arena *arena, struct backend_host **host,
                                   struct error *err);
void backend_release_room(struct backend_host *host);

/* Names this process in a ledger that it has just made, before any other entry. */
int backend_note_supervisor(struct ledger *ledger, struct error *err);
/*
 * For a ledger without a lock. Fails if it is a copy and its supervisor may be alive, and then
 * nothing that it names may be touched.
 */
int backend_check_orphaned(const struct ledger *ledger, struct error *err);
/* Whether it is known not to be the file that its supervisor wrote. Then it may be out of date. */
bool backend_ledger_is_a_copy(const struct ledger *ledger);

/* Fails if what the ledger names is in another container, which can still recover it. */
int backend_check_reach(const struct ledger *ledger, struct error *err);

/* A new {pid, start_time, pid_namespace, boot}, which names a helper of the task in its ledger. */
json_t *backend_name_helper(pid_t pid, struct error *err);
/*
 * Returns a pidfd for a helper so named, or -1; errno is ESRCH if it is gone. Unless `method` is
 * NULL, it is set to how that was checked, for the cleanup proof.
 */
int backend_open_helper(const struct ledger *ledger, const json_t *named, const char **method);
