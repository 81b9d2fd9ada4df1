/* What a caller asks to run. It is untrusted: it may narrow the policy, never widen it. */
#pragma once

#include "base/json.h"
#include "compiler/policy/policy.h"
#include "runtime/files/artifacts.h"
#include "runtime/files/input.h"
#include "runtime/request/env.h"
#include "runtime/request/labels.h"

enum {
    MAX_REQUEST_SIZE = 64 * 1024 * 1024,
    MAX_REQUEST_DEPTH = 16,
    DEFAULT_IDLE_MS = 10 * 60 * 1000, /* for a cell */
    MAX_REQUEST_VALUES = 1000000,     /* each may take some hundreds of bytes once parsed */
    MAX_TASK_ID_LENGTH = 128,
    MAX_TERMINAL_SIDE = 10000, /* rows, or columns */
    MAX_PUBLISHED_PORTS = 64
};

/* A port on the host's loopback, and the one on the task's that it leads to. */
struct port_mapping {
    uint16_t host_port, port;
    bool is_shared; /* any local user may connect */
};

struct terminal_size {
    uint16_t rows, cols;
};

/* For a caller that follows the task as it goes. */
struct task_watcher {
    /* The task has its id, and can no longer be refused. */
    void (*on_admission)(void *context);
    /* What is captured of stdout (0) or stderr (1). Returns -1 with errno. */
    int (*on_output)(void *context, int stream, const char *bytes, size_t length);
    /* Only so much of a stream is kept after all. */
    void (*on_cut)(void *context, int stream, size_t length);
    void *context;
};

struct request {
    bool captures;           /* output goes into the result, not to the caller's streams */
    const char *tenant;      /* NULL: the default one */
    const char *task_id;     /* NULL: one is made up */
    json_t *caller;          /* borrowed; see caller.h. NULL outside the service */
    char **argv;             /* ends in NULL */
    const char *cwd;         /* relative to the workspace; "" for the workspace itself */
    bool has_cwd;            /* it was given, even if as the workspace */
    const char *default_cwd; /* for a cell's commands; NULL if none was given */
    const char *image;       /* one to have in place of the policy's; or NULL */
    env_rule_list env;
    label_list labels;
    const char *stdin_bytes; /* NULL: the caller's stdin is relayed */
    size_t stdin_length;
    bool stdin_stays_open;         /* after those bytes */
    bool keeps_stdin;              /* for a cell's command: its client may send more */
    struct terminal_size terminal; /* for a cell's command; zero for pipes */
    bool forgoes_network;
    LIST(struct port_mapping) published; /* only from the command line */
    bool traces;
    const struct plan *learns_beyond; /* a learning run notes what this plan lacks; else NULL */
    struct inputs inputs;
    struct artifact_request artifacts;
    const char *project;   /* a resolved path, or NULL; only from the command line */
    const char *workspace; /* its name, or NULL */
    uint64_t keep_ms;      /* 0: as the workspace had it */
    struct limit limits[LIMIT_COUNT];
    const struct task_watcher *watcher; /* may be NULL */
    uint64_t record_limit;              /* 0: it is not recorded */
    struct layer_copy *keeps_layer;     /* for an image's build; else NULL */
    struct replay *replay;              /* NULL unless it repeats a recorded task */
    uint64_t idle_ms;                   /* for a cell; 0: the default */
    /* For a cell whose caller may extend its life up to the policy's wall: the most that one
     * extension keeps it from being idle. Else 0. */
    uint64_t max_hold_ms;
    uint64_t
        output_quota; /* for a cell: what it may keep of its commands' streams; 0: the default */
    /* Asked before each checkpoint of an open cell; may be NULL. */
    int (*check_quota)(const struct request *request, struct error *err);
    const void *quota_context;
    bool auto_pause;            /* for a cell: only a close destroys it */
    bool workspace_is_home;     /* for a cell: see WORKSPACE_HOME */
    bool auto_resume;           /* for a cell: a request with its E2B token resumes it */
    bool has_public_ports;      /* for a cell: its ports' host names need no token */
    struct pausing *pausing;    /* NULL unless it is a cell of the service */
    struct task_driver *driver; /* NULL unless it is a cell */
};

/* Parses the JSON form into the arena. `name` is how messages refer to the text. */
int request_parse(struct arena *arena, const char *name, const char *text, size_t length,
                  struct request *out, struct error *err);
/* The same for a command in a cell, whose paths may begin with its project's. That may be NULL. */
int request_parse_command(struct arena *arena, const char *project, const char *text, size_t length,
                          struct request *out, struct error *err);
/* Reads {rows, cols}. After a failure, `out` is as it was. */
int request_parse_terminal_size(const json_t *value, struct terminal_size *out, struct error *err);
/* The request that opens a cell: a JSON object, or no text. Without a cell_id, task_id is NULL. */
int request_parse_cell(struct arena *arena, const char *name, const char *text, size_t length,
                       struct request *out, struct error *err);
/* Cleans a path that is relative to the workspace, or that starts with its path: that of `project`,
 * or /workspace if that is NULL. */
int request_workspace_path(struct arena *arena, const char *project, const char *path,
                           const char **out, struct error *err);
/* Cleans a pattern that is relative to the workspace, and adds it to those to collect. */
int artifacts_declare(struct arena *arena, struct artifact_request *request, const char *pattern,
                      struct error *err);
int request_check_task_id(const char *task_id, struct error *err);
/* Keeps the smaller of this value and any that the request has. */
void request_narrow(struct request *request, enum limit_id id, uint64_t value);
/*
 * The policy, less its network if the request forgoes that. Its credentials then serve only to keep
 * their sources from the task. For a recording or a replay, the proxy ends all TLS.
 */
const struct policy *request_narrow_policy(struct arena *arena, const struct request *request,
                                           const struct policy *policy);
/* The policy's limits, narrowed. Each that the request would widen is an error at its line. */
int request_apply_limits(const struct request *request, const struct policy *policy,
                         struct limit out[LIMIT_COUNT], struct diagnostics *diags);
/* Whether it names a folder to start in, or has files in the workspace to bring or to keep. */
bool request_uses_workspace(const struct request *request);
/* Whether its `image` means this reference, which may be NULL. It may leave out the pin. */
bool request_names_image(const struct request *request, const char *reference);
/* Whether a spare with the same limits and network mode could run the request. */
bool request_suits_spare(const struct request *request);
