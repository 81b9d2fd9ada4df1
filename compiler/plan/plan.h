/*
 * The plan: a policy lowered to what one backend applies on one host.
 *
 * A backend's probe describes the host in a plan_target. plan_lower turns the policy's rules into
 * mount operations, Landlock rules, a seccomp program, cgroup settings and rlimits for that target.
 * A rule that the target cannot enforce is an error, unless the policy accepts the weakening, which
 * is then recorded.
 *
 * A plan is built once, lives in an arena, and is only read afterwards.
 */
#pragma once

#include <sys/types.h>

#include "compiler/plan/image.h"
#include "compiler/policy/policy.h"
#include "compiler/seccomp/filter.h"

/* The task's own places (its private, writable folders), wherever it has a mount namespace. */
#define ROOTFS_WORKSPACE "/workspace"
/* With `workspace_is_home`: a second mount of the workspace, which is also $HOME. */
#define WORKSPACE_HOME "/home/user"
#define ROOTFS_INPUT "/input"
#define ROOTFS_TMP "/tmp"
#define ROOTFS_SHM "/dev/shm"
#define ROOTFS_CGROUP "/sys/fs/cgroup"
#define TASK_USER_NAME "sandbox"
/* The uid and gid that a task has inside a user namespace, unless it is root. */
#define INNER_ID 1000

enum cgroup_role {
    CGROUP_MEMORY,
    CGROUP_PIDS,
    CGROUP_CPU,
    CGROUP_CPU_TIME,
    CGROUP_ROLE_COUNT
};

/* What a backend has to work with here. The backend's probe fills it. */
struct plan_target {
    const char *backend;
    enum isolation isolation;
    bool namespaces;  /* user, pid, net, ipc, uts and cgroup */
    bool rootfs;      /* a mount namespace with a root of its own */
    bool own_uid;     /* else the task has the caller's */
    bool idmap;       /* mounts can show a grant as that uid's own */
    bool disk_images; /* a loop device can hold the task's disk */
    int landlock_abi;
    bool seccomp_listener;
    int cgroup_version[CGROUP_ROLE_COUNT]; /* 1, 2, or 0 where no group can be made */
    const char *cgroup_problem;            /* why, and the remedy */
    bool swap_is_unaccounted;              /* swap is on, and cgroups cannot limit it */
    bool core_handler;                     /* the host pipes core dumps to a program */
    bool core_handler_is_unavoidable;
    string_list protected_dirs; /* denied whatever the policy grants */
    string_list trusted_paths;  /* as spelled: no task may change where they lead */
    string_list monitors;       /* programs, as spelled: no task may replace them */
    const char *input;          /* what --input names, or NULL */
    const char *input_origin;   /* where the files were before a workspace or recording, or NULL */
    const char *project;        /* what --project names, resolved; or NULL */
    const struct project_git *project_git; /* see project.h; may be NULL */
    bool listens;                          /* the policy has a `listen` line */
    int cache_dir;
    const struct image *image;      /* the one that the policy names, a guest's own, or NULL */
    const struct plan_guest *guest; /* NULL where the task runs on the host's kernel */
    struct etc_view *etc;           /* what tasks see of the host's /etc; NULL with an image */
    const char *monitor;            /* for a microVM, or NULL for the host's choice */
    bool will_run;                  /* so a probe may start setting the sandbox up */
};

enum right {
    RIGHT_LIST = 1 << 0,
    RIGHT_READ = 1 << 1,
    RIGHT_EXEC = 1 << 2,
    RIGHT_WRITE = 1 << 3,
    RIGHT_DEVICE = 1 << 4,
};

/* A host path that the task may use, with links resolved. */
struct grant {
    const char *path;
    unsigned rights; /* with those of the grants above it */
    mode_t mode;
    uid_t uid;
    gid_t gid;
    const struct path_rule *rule; /* NULL for a system path */
};

/* A path that is denied inside a grant. */
struct denied_path {
    const char *path;
    bool is_dir;
    bool is_missing;
    bool is_socket; /* denied only because a server has bound it */
};

/* Where a `readonly` rule leads on the host. */
struct readonly_path {
    const char *path;
    mode_t mode; /* 0 if nothing is there */
    const struct path_rule *rule;
};

struct alias {
    const char *path, *target;
};

struct plan_home {
    const char *path;         /* $HOME; NULL where that is the task's tmp folder */
    LIST(struct alias) links; /* to make in it, sorted; their paths are relative */
};

/* Where ops share a target, the first kind wins. */
enum mount_kind {
    MOUNT_MASK,  /* covers the target with something that cannot be opened */
    MOUNT_COVER, /* a generated file that also replaces a granted one */
    MOUNT_BIND,
    MOUNT_PIN,       /* binds a folder on itself, so that it cannot be renamed */
    MOUNT_OWN,       /* one of the task's writable places */
    MOUNT_WORKSPACE, /* the workspace again, over a folder; it comes last */
    MOUNT_PROC,
    MOUNT_DEVPTS,
    MOUNT_CGROUP,  /* the task's own limits, read-only; the backend lays them out */
    MOUNT_SCRATCH, /* a small tmpfs, in a guest's jail */
    MOUNT_DEVICE,  /* a node like `source` that anyone may open, for a guest's monitor */
    MOUNT_FILE,    /* generated; the backend writes its text */
    MOUNT_SYMLINK,
    MOUNT_WHITEOUT, /* hides a path of the image under a writable layer */
    MOUNT_DIR,
};

struct mount_op {
    enum mount_kind kind;
    const char *target;
    const char *source; /* a bind's host path, or a link's text */
    unsigned rights;
    bool is_dir;
    bool is_from_policy;
    bool is_from_image;
    bool is_in_layer; /* the writable layer shows it, so it gets no mount of its own */
    bool is_from_etc_view;
    bool is_from_etc_copy;     /* else the view has no copy, and a bind is of the host's file */
    bool target_exists;        /* it lies inside an earlier bind */
    bool may_vanish;           /* a mask whose target, if gone by then, needs none */
    bool is_tasks;             /* it is made in one of the task's places, so the task owns it */
    const struct grant *idmap; /* show this grant's owner as the task's user */
};

typedef LIST(struct mount_op) op_list;

enum own_place {
    PLACE_NONE,
    PLACE_WORKSPACE,
    PLACE_TMP
};

struct landlock_rule {
    const char *path;     /* as the task sees it */
    enum own_place place; /* instead of a path that is chosen for each task */
    unsigned rights;
    bool is_dir;
    bool is_optional; /* a neighbour of a denied path, which may be gone or out of reach */
};

/* What holds the task's own places. */
enum disk_kind {
    DISK_HOST_DIR,
    DISK_TMPFS,
    DISK_IMAGE
};

/* A virtual machine's own disk, which holds the task's own places while it runs. See guest.h. */
struct plan_guest_disk {
    bool exists;
    string_list dirs; /* those places, as the task sees them; only in the guest's half */
    /* What is copied there but counts against no limit, such as the workspace's lower layer. */
    uint64_t exempt_bytes, exempt_files;
};

enum {
    SMALLEST_CPU_QUOTA_US = 1000 /* that the kernel takes */
};

struct cgroup_setting {
    enum cgroup_role role;
    const char *file, *value;
    bool limits_swap; /* the file may be missing where there is no swap */
};

struct rlimit_setting {
    int resource;
    const char *name;
    uint64_t value;
};

/* The sources of the generated trust stores. */
#define PEM_BUNDLE "pem bundle"
#define JAVA_STORE "java store"

/* Addresses are IPv4, in host byte order. */
struct named_address {
    const char *name;
    uint32_t address;
};

struct listener {
    uint32_t address; /* 0 for all */
    uint16_t port;
};

struct plan_network {
    bool is_on;
    bool has_trust_store;    /* the task needs other certificates than the system's */
    const char *bundle_path; /* where it finds them */
    LIST(struct named_address) names;
    LIST(uint32_t) literals; /* allowed addresses, which its loopback stands in for */
    LIST(struct listener) listeners;
    LIST(uint16_t) open_ports; /* of the `listen` lines, in rising order */
};

/* Whether anything outside may connect to the task's loopback: its proxy, or a `listen` port's
 * client. */
static inline bool plan_network_has_way_in(const struct plan_network *network)
{
    return network->is_on || network->open_ports.count > 0;
}

struct enforcement {
    const char *rule, *mechanism;
    struct span span;
};

struct weakening {
    const char *rule, *reason;
};

struct plan {
    struct arena *arena;
    const struct policy *policy;
    struct plan_target target;
    struct limit limits[LIMIT_COUNT]; /* the policy's, narrowed by the request */

    LIST(struct grant) grants; /* sorted by path_compare, as are the denied paths */
    LIST(struct denied_path) denied;
    string_list withheld; /* every denied path, granted or not: inputs leave them out */
    LIST(struct readonly_path) readonly; /* sorted; the grants already lack the right to write */
    string_list readonly_patterns; /* in the workspace; the backend mounts them once it is filled */
    LIST(struct alias) aliases;
    op_list mounts;         /* in order; empty without a rootfs */
    op_list monitor_mounts; /* a jail's root, in which those lie beneath JAIL_TASK */
    enum disk_kind disk;
    struct plan_guest_disk guest_disk;
    bool has_layer;       /* the root is a writable overlay on the image */
    bool appears_as_root; /* it has uid 0 in its user namespace, and still no capability */
    struct grant input;   /* the input folder, which the task may read; no path if there is none */
    const char *input_origin;      /* the host path that leads to the workspace; may be NULL */
    const char *workspace_also_at; /* the target of MOUNT_WORKSPACE, or NULL */
    const char *project; /* the host's folder that is the workspace, at its own path; or NULL */
    struct plan_home home;
    LIST(struct landlock_rule) landlock;

    struct plan_network network;
    bool is_cell;      /* the command is an executor, which starts the cell's commands */
    bool survives_oom; /* a cell: at the memory limit one process is killed, not the task */

    syscall_rule_list syscalls; /* the policy's rules, then the backend's guards */
    size_t first_guard;
    size_t reviewed_rules; /* how many of the last rules the supervisor may make exceptions to */
    struct syscall_program seccomp;

    LIST(struct cgroup_setting) cgroup;
    LIST(struct rlimit_setting) rlimits;
    bool shows_limits;                /* the task can read them in ROOTFS_CGROUP */
    const struct limit *guest_limits; /* in a jail: the task's, which are the ones to show */
    bool sampled[LIMIT_COUNT];        /* weakened: the supervisor measures it now and then */
    unsigned cpu_affinity;            /* weakened: run on this many CPUs; 0 for all */

    LIST(struct enforcement) enforcement;
    LIST(struct weakening) weakened;
};

/* The uid and gid that the task has inside its user namespace. */
static inline unsigned plan_inner_id(const struct plan *plan)
{
    return plan->appears_as_root ? 0 : INNER_ID;
}

/* Whether it has a network namespace. A `process` task gets one only for a `listen` line. */
static inline bool plan_has_own_loopback(const struct plan *plan)
{
    return plan->target.namespaces || plan->network.open_ports.count > 0;
}

/*
 * The first step of plan_build (compiler/compile.h). The plan is usable only if `diags` gained no
 * error. It is NULL where the backend does not fit the policy at all.
 */
const struct plan *plan_lower(struct arena *arena, const struct policy *policy,
                              const struct limit limits[LIMIT_COUNT],
                              const struct plan_target *target, struct diagnostics *diags);

/*
 * Cuts a built-in profile's `disk` to half of `memory`, where it would be a tmpfs that crowds out
 * the task. Returns whether it did. A plan's limits have been through this.
 */
bool plan_shrink_default_disk(const struct plan_target *target, struct limit limits[LIMIT_COUNT]);

/* The innermost grant that covers a resolved host path, or NULL. */
const struct grant *plan_grant_covering(const struct plan *plan, const char *path);
/* The rights on a resolved host path, with denials applied. */
unsigned plan_rights_on(const struct plan *plan, const char *path);
/* A host folder that is mounted beneath `dir`, so that a layer takes no new entry there; or NULL.
 */
const char *plan_host_path_beneath(const struct plan *plan, const char *dir);
/* Adds a Landlock rule for a path of the layer, unless it holds such a path. Returns if it did. */
bool plan_allow_in_layer(struct plan *plan, const char *path, bool is_dir);
/* Whether a layer lets the task change the file at a resolved path, or make or remove the entry. */
bool plan_layer_allows(const struct plan *plan, const char *path, bool is_entry);
/* Whether the grant's mode lets any uid use it. The folders above it are not considered. */
bool grant_is_usable_by_anyone(const struct grant *grant);

/* The task's $HOME, given where it sees its tmp folder. */
const char *plan_home_path(const struct plan *plan, const char *tmp);
/* Whether a second mount of the workspace hides this host path. */
bool plan_workspace_covers(const struct plan *plan, const char *path);
/* What follows the input's path in a host path, such as "" or "/src". NULL if it lies outside. */
const char *plan_place_in_input(const struct plan *plan, const char *path);

/* A digest of which files the plan's paths mean, and whether a fresh look-up still gives it. */
void plan_path_fingerprint(const struct plan *plan, char out[SHA256_HEX_SIZE]);
bool plan_matches_path_fingerprint(const struct plan *plan, const char *path_fingerprint);

/* Whether a denial of this path lies in a grant, and Landlock would not enforce it. */
bool plan_hides_only_by_mount(const struct plan *plan, const char *path);
/* Whether a task could make this host path lead to a file of its choice. */
bool plan_could_replace(const struct plan *plan, const char *path);
/* NULL for another source, or where there is no home. */
const char *secret_file(struct arena *arena, const struct credential_source *source);

/*
 * With `survives_oom`, the executor gets its own oom_score_adj as this
 * descriptor, since Landlock would not let it open that.
 */
enum {
    EXECUTOR_OOM_SCORE_FD = 255
};

/* Where a cell finds its executor. */
const char *plan_executor_path(const struct plan *plan);

json_t *plan_to_json(const struct plan *plan);
json_t *plan_policy_json(const struct plan *plan); /* {name, sha256, weakened} */
/* Sets `image` and `guest`, where the task has them. */
void plan_describe_system(const struct plan *plan, json_t *object);
json_t *plan_enforcement_json(const struct plan *plan);
/* Adds `path` to the protected directories if it exists. Returns it resolved, or else NULL. */
const char *plan_target_protect(struct arena *arena, struct plan_target *target, const char *path);
