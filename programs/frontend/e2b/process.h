/*
 * E2B's process.Process service. A process is a command of the cell, which the SDKs name by its
 * pid, or by a tag that is kept as a label.
 */
#pragma once

#include "programs/frontend/e2b/connect.h"

#define PROCESS_TAG_LABEL "e2b.tag"

/*
 * process_request.c. These read a request's fields into those of a cell's call. Each that returns
 * JSON returns a new object, or NULL with the refusal.
 */
/* The message's `process`, as the arguments that name a command. */
json_t *process_read_selector(const json_t *message, struct error *err);
/* A StartRequest, as a command's request. `cwd` is borrowed from the message. */
json_t *process_read_start(const json_t *message, const char **cwd, struct error *err);
json_t *process_read_terminal(const json_t *message, struct error *err); /* its `pty` */
json_t *process_read_signal(const json_t *message, struct error *err);
int process_read_input(const json_t *message, struct buffer *out, struct error *err);

struct process_events {
    bool shares_deadline; /* with the command, which this call started */
    bool has_started;
};

/* process_events.c: a line of the cell's `exec_events` call, as messages. */
enum connect_step process_translate_event(void *process_events, struct slice line,
                                          struct buffer *out);

/* process.c. A command that has ended is not found, as in E2B. */
void process_reply_to_refusal(void *unused, struct http_conn *http_conn, const json_t *error);

route_handler process_start, process_connect, process_list, process_update, process_send_signal;
route_handler process_send_input, process_close_stdin;
route_handler process_stream_input; /* in process_stream_input.c */
