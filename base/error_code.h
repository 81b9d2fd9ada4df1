/* Every error code. Programs that use sealcell match on these names, so none may change. */
#pragma once

#define ERROR_CODES(X)                                                                             \
    /* What was given */                                                                           \
    X(INVALID_USAGE, "invalid_usage")                                                              \
    X(INVALID_REQUEST, "invalid_request")                                                          \
    X(INVALID_POLICY, "invalid_policy")                                                            \
    X(INVALID_PROFILE, "invalid_profile")                                                          \
    X(INVALID_QUERY, "invalid_query")                                                              \
    X(INVALID_CONFIG, "invalid_config")                                                            \
    X(INVALID_INPUT, "invalid_input")                                                              \
    X(INVALID_OUTPUT, "invalid_output")                                                            \
    X(INVALID_IMAGE, "invalid_image")                                                              \
    X(POLICY_CHANGED, "policy_changed")                                                            \
    X(UNREADABLE, "unreadable")                                                                    \
    X(TOO_LARGE, "too_large")                                                                      \
    /* What was asked for */                                                                       \
    X(WIDENS_POLICY, "widens_policy")                                                              \
    X(COMMAND_DENIED, "command_denied")                                                            \
    X(DUPLICATE_TASK, "duplicate_task")                                                            \
    X(UNKNOWN_TASK, "unknown_task")                                                                \
    X(UNKNOWN_IMAGE, "unknown_image")                                                              \
    X(UNKNOWN_POLICY, "unknown_policy")                                                            \
    X(TASK_UNFINISHED, "task_unfinished")                                                          \
    X(NOT_RUNNING, "not_running")                                                                  \
    X(OUT_OF_REACH, "out_of_reach")                                                                \
    /* What this host cannot do */                                                                 \
    X(CANNOT_ENFORCE, "cannot_enforce")                                                            \
    X(BACKEND_UNAVAILABLE, "backend_unavailable")                                                  \
    X(UNSUPPORTED, "unsupported")                                                                  \
    X(NO_GUEST, "no_guest")                                                                        \
    X(STATE_UNAVAILABLE, "state_unavailable")                                                      \
    X(CREDENTIAL_UNAVAILABLE, "credential_unavailable")                                            \
    X(PROXY_FAILED, "proxy_failed")                                                                \
    /* What happened to a task */                                                                  \
    X(COMMAND_NOT_FOUND, "command_not_found")                                                      \
    X(CANNOT_EXECUTE, "cannot_execute")                                                            \
    X(SETUP_FAILED, "setup_failed")                                                                \
    X(CANCELLED, "cancelled")                                                                      \
    X(CRASHED, "crashed")                                                                          \
    X(STREAM_LOST, "stream_lost")                                                                  \
    X(STILL_RUNNING, "still_running")                                                              \
    X(CLEANUP_FAILED, "cleanup_failed")                                                            \
    X(FAILED, "failed")                                                                            \
    /* The audit log */                                                                            \
    X(NO_AUDIT_LOG, "no_audit_log")                                                                \
    X(AUDIT_UNAVAILABLE, "audit_unavailable")                                                      \
    X(AUDIT_DAMAGED, "audit_damaged")                                                              \
    X(ARCHIVED_TASK, "archived_task")                                                              \
    X(INVALID_RECORD, "invalid_record")                                                            \
    X(ILLEGAL_TRANSITION, "illegal_transition")                                                    \
    X(NOT_EXTENDED, "not_extended")                                                                \
    X(WRONG_KEY, "wrong_key")                                                                      \
    X(SHIPPING_FAILED, "shipping_failed")                                                          \
    X(NO_QUORUM, "no_quorum")                                                                      \
    /* Kept files */                                                                               \
    X(ARTIFACTS_FAILED, "artifacts_failed")                                                        \
    X(CHECKPOINT_FAILED, "checkpoint_failed")                                                      \
    X(DIFF_FAILED, "diff_failed")                                                                  \
    X(NO_WORKSPACE, "no_workspace")                                                                \
    X(NO_CHECKPOINT, "no_checkpoint")                                                              \
    X(WORKSPACE_BUSY, "workspace_busy")                                                            \
    X(WORKSPACE_DAMAGED, "workspace_damaged")                                                      \
    X(WORKSPACE_EXPIRED, "workspace_expired")                                                      \
    X(WORKSPACE_FENCED, "workspace_fenced")                                                        \
    X(WORKSPACE_QUOTA, "workspace_quota")                                                          \
    X(NO_RECORDING, "no_recording")                                                                \
    X(RECORDING_DAMAGED, "recording_damaged")                                                      \
    X(RECORDING_FAILED, "recording_failed")                                                        \
    X(REPLAY_WRITES, "replay_writes")                                                              \
    /* The service and cells */                                                                    \
    X(MALFORMED_HTTP, "malformed_http")                                                            \
    X(HEAD_TOO_LARGE, "head_too_large")                                                            \
    X(SLOW_CLIENT, "slow_client")                                                                  \
    X(WRONG_METHOD, "wrong_method")                                                                \
    X(UNAUTHORIZED, "unauthorized")                                                                \
    X(NOT_FOUND, "not_found")                                                                      \
    X(NOT_FINISHED, "not_finished")                                                                \
    X(NOT_KEPT, "not_kept")                                                                        \
    X(WITHDRAWN, "withdrawn")                                                                      \
    X(FULL, "full")                                                                                \
    X(RATE_LIMITED, "rate_limited")                                                                \
    X(DRAINING, "draining")                                                                        \
    X(FRONT_FAILED, "front_failed")                                                                \
    X(PORT_UNREACHABLE, "port_unreachable")                                                        \
    X(BAD_REPLY, "bad_reply")                                                                      \
    X(INPUT_CLOSED, "input_closed")                                                                \
    X(CELL_PAUSED, "cell_paused")                                                                  \
    X(CELL_RUNNING, "cell_running")                                                                \
    X(CELL_QUOTA, "cell_quota")                                                                    \
    X(TIME_USED_UP, "time_used_up")                                                                \
    X(CELL_ENDED, "cell_ended")                                                                    \
    X(FILE_ERROR, "file_error")

#define ERROR_CODE_CONSTANT(constant, name) ERROR_##constant,
enum error_code {
    ERROR_NONE,
    ERROR_CODES(ERROR_CODE_CONSTANT) ERROR_CODE_COUNT
};

/* An error without a code is shown as "failed". */
const char *error_code_name(enum error_code code);
/* ERROR_NONE for NULL, or for a name that is no code's. */
enum error_code error_code_named(const char *name);
