#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "runtime/cell/session.h"
#include "runtime/request/caller.h"

enum {
    MAX_UNSENT_JOB_BYTES = 256 * 1024 * 1024,
    MAX_UNREAD_ANSWER_BYTES = 64 * 1024 * 1024,
    /* After the cell's end: how long its readers get in all, and how long if none takes a byte. */
    LAST_OUTPUT_MS = 5000,
    LAST_OUTPUT_STALL_MS = 1000
};

static void release(struct cell_call *call)
{
    bool is_due = !call->is_released && call->kind && call->kind->release;
    call->is_released = true;
    if (is_due)
        call->kind->release(call);
}

static void end_call(struct cell_call *call)
{
    if (call->has_ended)
        return;
    call->has_ended = true;
    TAILQ_REMOVE(&call->cell->calls, call, in_cell);
    TAILQ_INSERT_TAIL(&call->cell->ended_calls, call, in_cell);
    release(call);
    loop_unwatch(&call->socket_watch);
    loop_unwatch(&call->pipe_watch);
    fd_close(&call->pipe);
    fd_close(&call->upload);
    fd_close(&call->socket);
}

size_t call_count(const struct cell *cell, const struct call_kind *kind)
{
    size_t count = 0;
    const struct cell_call *call;
    TAILQ_FOREACH (call, &cell->calls, in_cell)
        count += !kind || call->kind == kind;
    return count;
}

void call_drop_body(struct cell_call *call)
{
    buffer_free(&call->message);
    call->body = "";
    call->body_length = 0;
}

void call_refuse(struct cell_call *call, const struct error *err)
{
    if (!call->has_ended)
        ipc_msg_send_json(call->socket, IPC_MSG_REFUSAL, cell_describe_error(err), NULL);
    end_call(call);
}

static size_t count_unread_bytes(const struct cell *cell)
{
    size_t count = 0;
    const struct cell_call *call;
    TAILQ_FOREACH (call, &cell->calls, in_cell)
        count += call->backlog.length;
    return count;
}

void call_answer(struct cell_call *call, const void *bytes, size_t length)
{
    struct error err;
    if (length <= MAX_INLINE_IPC_MSG_SIZE) {
        if (!call->has_ended)
            ipc_msg_send(call->socket, IPC_MSG_ANSWER, bytes, length, NULL);
        end_call(call);
    } else if (count_unread_bytes(call->cell) > MAX_UNREAD_ANSWER_BYTES) {
        error_coded(&err, ERROR_FULL, "the cell's unread answers are at the cap of %d MiB",
                    MAX_UNREAD_ANSWER_BYTES >> 20);
        call_refuse(call, &err);
    } else if (call_begin_stream(call, json_pack("{s:I}", "length", (json_int_t)length), NULL)) {
        call_write(call, bytes, length);
        call_end_stream(call);
    }
}

void call_answer_json(struct cell_call *call, json_t *owned)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, owned);
    json_decref(owned);
    buffer_putc(&text, '\n');
    call_answer(call, text.data, text.length);
}

static void refuse_for_errno(struct cell_call *call)
{
    struct error err;
    error_errno(&err, "the cell's supervisor cannot stream the answer");
    error_classify(&err, ERROR_FULL);
    call_refuse(call, &err);
}

void call_pass_descriptor(struct cell_call *call, json_t *owned_head, int fd)
{
    json_t *head = owned_head ? owned_head : json_object();
    if (call->has_ended)
        json_decref(head);
    else if (ipc_msg_send_json(call->socket, IPC_MSG_STREAM, head, (int[]){fd, -1}) < 0)
        refuse_for_errno(call);
}

size_t call_backlog(const struct cell_call *call)
{
    return call->backlog.length - call->backlog_sent;
}

static void finish_stream(struct cell_call *call)
{
    loop_unwatch(&call->pipe_watch);
    fd_close(&call->pipe);
    if (!call->is_cut)
        ipc_msg_send(call->socket, IPC_MSG_WHOLE, NULL, 0, NULL);
    end_call(call);
}

static int send_backlog(struct cell_call *call)
{
    struct buffer *backlog = &call->backlog;
    ssize_t written = write(call->pipe, backlog->data + call->backlog_sent, call_backlog(call));
    if (written < 0)
        return errno == EAGAIN ? 0 : -1;
    call->backlog_sent += (size_t)written;
    /* A writer may keep the backlog from ever emptying. */
    if (call->backlog_sent >= call_backlog(call)) {
        frames_consume(backlog, call->backlog_sent);
        call->backlog_sent = 0;
    }
    return 0;
}

static void on_pipe_ready(void *owner)
{
    struct cell_call *call = owner;
    if (call_backlog(call) > 0 && send_backlog(call) < 0)
        end_call(call);
    if (call->has_ended || call_backlog(call) > 0)
        return;
    if (call->is_complete) {
        finish_stream(call);
        return;
    }
    call->has_written = false;
    if (call->on_room)
        call->on_room(call);
    if (!call->has_written)
        loop_unwatch(&call->pipe_watch);
}

static void watch_pipe(struct cell_call *call)
{
    loop_watch(&call->cell->loop, &call->pipe_watch, call->pipe, EPOLLOUT, on_pipe_ready, call);
}

bool call_begin_stream(struct cell_call *call, json_t *owned_head, call_callback *on_room)
{
    AUTO_JSON *head = owned_head;
    int ends[2];
    if (call->has_ended)
        return false;
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        refuse_for_errno(call);
        return false;
    }
    AUTO_FD int theirs = ends[0];
    call->pipe = ends[1];
    call->on_room = on_room;
    call_pass_descriptor(call, json_incref(head), theirs);
    if (!call->has_ended)
        watch_pipe(call);
    return !call->has_ended;
}

/* A failure shows again in on_pipe_ready, so a write never ends the call under its writer. */
void call_write(struct cell_call *call, const void *bytes, size_t length)
{
    if (call->has_ended || length == 0)
        return;
    ssize_t written = call_backlog(call) == 0 ? write(call->pipe, bytes, length) : 0;
    size_t taken = written > 0 ? (size_t)written : 0;
    if (taken < length)
        buffer_append(&call->backlog, (const char *)bytes + taken, length - taken);
    call->has_written = true;
    watch_pipe(call);
}

void call_end_stream(struct cell_call *call)
{
    call->is_complete = true;
    if (!call->has_ended && call_backlog(call) == 0)
        finish_stream(call);
}

void call_cut_stream(struct cell_call *call)
{
    call->is_cut = true;
    call_end_stream(call);
}

static void hear_caller(void *owner)
{
    struct cell_call *call = owner;
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(call->socket, &ipc_msg);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received > 0 && ipc_msg.kind == IPC_MSG_INTERRUPT) {
        if (call->kind->on_interrupt)
            call->kind->on_interrupt(call);
    } else if (received > 0 && ipc_msg.kind == IPC_MSG_WHOLE && !call->is_upload_whole) {
        call->is_upload_whole = true;
        if (call->kind->on_whole)
            call->kind->on_whole(call);
    } else {
        end_call(call);
    }
}

/* Returns the call's kind, or NULL if it is malformed. */
static const struct call_kind *read_call(struct cell_call *call)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    if (fd_set_nonblocking(call->socket) < 0 ||
        (call->upload >= 0 && fd_set_nonblocking(call->upload) < 0) ||
        ipc_msg_receive(call->socket, &ipc_msg) <= 0 || ipc_msg.kind != IPC_MSG_CALL)
        return NULL;
    call->message = ipc_msg.body;
    ipc_msg.body = (struct buffer){0};
    const char *text = buffer_text(&call->message);
    size_t line = strcspn(text, "\n");
    AUTO_JSON *head = json_loadb(text, line, 0, NULL);
    if (!head || text[line] != '\n')
        return NULL;
    call->body = text + line + 1;
    call->body_length = call->message.length - line - 1;
    call->args = json_incref(json_object_get(head, "args"));
    call->caller = caller_checked(json_object_get(head, "caller"));
    /* In the service, no record may lack its caller. */
    if (call->cell->task->request->caller && !call->caller)
        return NULL;
    return call_kind_find(json_get_string(head, "call"));
}

static int begin_call(struct cell_call *call, struct error *err)
{
    struct cell *cell = call->cell;
    const struct call_kind *kind = read_call(call);
    if (!kind)
        return error_coded(err, ERROR_INVALID_REQUEST, "the call to the cell is malformed");
    if (call_count(cell, NULL) > MAX_OPEN_CALLS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d calls in progress",
                           MAX_OPEN_CALLS);
    if (cell->executor.outbox.length - cell->executor.sent > MAX_UNSENT_JOB_BYTES)
        return error_coded(err, ERROR_FULL, "the cell has %d MiB of requests that it has not read",
                           MAX_UNSENT_JOB_BYTES >> 20);
    call->kind = kind;
    call->state = arena_alloc(&call->arena, kind->state_size);
    if (kind->begin(call, err) < 0)
        return -1;
    if (!call->has_ended)
        loop_watch(&cell->loop, &call->socket_watch, call->socket, EPOLLIN, hear_caller, call);
    return 0;
}

void calls_accept(struct cell *cell, struct ipc_msg *ipc_msg)
{
    struct error err;
    struct cell_call *call = must_alloc(sizeof *call);
    *call = (struct cell_call){cell, .socket = fd_take(&ipc_msg->fds[0]),
                               .upload = fd_take(&ipc_msg->fds[1]), .pipe = -1};
    TAILQ_INSERT_TAIL(&cell->calls, call, in_cell);
    if (begin_call(call, &err) < 0)
        call_refuse(call, &err);
}

/* Once the cell has stopped, a call that ends takes no other with it. */
void calls_stop(struct cell *cell)
{
    for (struct cell_call *call = TAILQ_FIRST(&cell->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, in_cell);
        if (call->is_complete)
            release(call);
        else if (!call->kind->on_cell_end)
            end_call(call);
    }
}

void calls_announce_end(struct cell *cell)
{
    for (struct cell_call *call = TAILQ_FIRST(&cell->calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, in_cell);
        if (!call->is_complete)
            call->kind->on_cell_end(call);
        if (call->pipe < 0)
            end_call(call);
    }
}

/* Returns false if no reader had room in time. */
static bool serve_readers(struct cell *cell, uint64_t deadline)
{
    struct cell_call *calls[MAX_OPEN_CALLS], *call;
    struct pollfd pipes[MAX_OPEN_CALLS];
    size_t count = 0;
    TAILQ_FOREACH (call, &cell->calls, in_cell) {
        calls[count] = call;
        pipes[count++] = (struct pollfd){call->pipe, POLLOUT};
    }
    if (count == 0 || TEMP_FAILURE_RETRY(poll(pipes, count, clock_timeout_ms(deadline))) <= 0)
        return false;
    for (size_t i = 0; i < count; i++)
        if (pipes[i].revents)
            on_pipe_ready(calls[i]);
    return true;
}

/* The cell's loop is not used, since its other watches and timers belong to the sandbox. */
void calls_finish_streams(struct cell *cell)
{
    uint64_t deadline = clock_now_ms() + LAST_OUTPUT_MS;
    for (uint64_t now; (now = clock_now_ms()) < deadline;)
        if (!serve_readers(cell, MIN(deadline, now + LAST_OUTPUT_STALL_MS)))
            break;
    while (!TAILQ_EMPTY(&cell->calls))
        end_call(TAILQ_FIRST(&cell->calls));
}

void calls_free_ended(struct cell *cell)
{
    for (struct cell_call *call = TAILQ_FIRST(&cell->ended_calls), *next; call; call = next) {
        next = TAILQ_NEXT(call, in_cell);
        arena_free(&call->arena);
        buffer_free(&call->message);
        buffer_free(&call->backlog);
        json_decref(call->args);
        json_decref(call->caller);
        free(call);
    }
    TAILQ_INIT(&cell->ended_calls);
}
