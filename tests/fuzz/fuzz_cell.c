/*
 * A cell's supervisor, against an executor and callers that the input scripts. The sandbox and the
 * log are stand-ins; the calls, the jobs, the commands and their store are the real ones.
 *
 * Each whole answer must be JSON, the output quota must hold, and no job or descriptor may be left.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "runtime/cell/exec.h"
#include "runtime/ipc/call.h"
#include "runtime/task/steps.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_STEPS = 200,
    CALLER_COUNT = 8,
    OUTPUT_QUOTA = 256 * 1024,
    TURNS_PER_STEP = 2,
    PIPE_SIZE = 256 * 1024
};

enum fuzz_step {
    FUZZ_CALL,
    FUZZ_REPLY,
    FUZZ_RAW_REPLY,
    FUZZ_READ_ANSWERS,
    FUZZ_HANG_UP,
    FUZZ_INTERRUPT,
    FUZZ_COMMIT,
    FUZZ_MEMBER,
    FUZZ_WATCH_EVENT,
    FUZZ_STEP_COUNT
};

static const struct scripted_call {
    const char *name, *args, *body;
} scripted_calls[] = {
    {"exec", "{}", "{\"command\":[\"a\"],\"task_id\":\"a\",\"stdin\":\"in\"}"},
    {"exec", "{\"detach\":true}", "{\"command\":[\"a\"],\"task_id\":\"b\",\"tty\":true}"},
    {"exec", "{\"detach\":true}", "{\"command\":[\"a\"],\"task_id\":\"c\",\"keep_stdin\":true}"},
    {"exec", "{}",
     "{\"command\":[\"a\"],\"limits\":{\"output_bytes\":9},"
     "\"input_files\":[{\"path\":\"f\",\"content\":\"\"}]}"},
    {"exec_status", "{\"wait\":true}", ""},
    {"exec_status", "{}", ""},
    {"exec_list", "{\"labels\":[]}", ""},
    {"exec_output", "{}", ""},
    {"exec_output", "{\"stderr\":true,\"offset\":3}", ""},
    {"exec_events", "{}", ""},
    {"exec_events", "{\"pid\":1}", ""},
    {"exec_events", "{\"start\":true,\"cwd\":\"/tmp\"}", "{\"command\":[\"true\"]}"},
    {"exec_running", "{}", ""},
    {"exec_input", "{}", "typed"},
    {"exec_input", "{\"close\":true}", ""},
    {"exec_signal", "{}", "{\"signal\":9}"},
    {"exec_resize", "{}", "{\"rows\":1,\"cols\":2}"},
    {"read", "{\"path\":\"f\"}", ""},
    {"write", "{\"path\":\"f\"}", "content"},
    {"list", "{}", ""},
    {"stat", "{}", ""},
    {"pack", "{}", ""},
    {"watch", "{\"details\":\"true\"}", ""},
    {"watch_open", "{}", ""},
    {"watch_poll", "{}", ""},
    {"watch_close", "{}", ""},
    {"mkdir", "{\"path\":\"f\"}", ""},
    {"move", "{\"path\":\"f\",\"to\":\"~\"}", ""},
    {"delete", "{\"path\":\"/f\",\"recursive\":\"true\"}", ""},
};

struct scripted_caller {
    int socket, pipe;
    bool wants_json;
    struct buffer streamed;
};

static struct {
    struct arena arena;
    struct compiled compiled;
    struct slice script;
    struct cell *cell;
    int socket, jobs, replies;
    struct scripted_caller callers[CALLER_COUNT];
    int commit_done;
    size_t commit_size;
    bool commit_fails;
    json_int_t denial_count;
    char watch_id[32]; /* the last that an answer gave */
} rig;

static size_t take(size_t choices)
{
    size_t byte = rig.script.length ? (unsigned char)*rig.script.at : 0;
    rig.script = slice_from(rig.script, rig.script.length > 0);
    return byte % choices;
}

static void hang_up(struct scripted_caller *caller)
{
    fd_close(&caller->socket);
    fd_close(&caller->pipe);
    buffer_free(&caller->streamed);
}

static void call(struct scripted_caller *caller)
{
    const struct scripted_call *chosen = &scripted_calls[take(COUNT_OF(scripted_calls))];
    AUTO_JSON *args = json_loads(chosen->args, 0, NULL);
    AUTO_BUFFER struct buffer body = {0};
    json_object_set_new(args, "exec_id", json_sprintf("%c", (int)('a' + take(3))));
    json_object_set_new(args, "watch_id", json_string(rig.watch_id));
    buffer_puts(&body, chosen->body);
    hang_up(caller);
    caller->wants_json = !text_equal(chosen->name, "exec_output") &&
                         !text_equal(chosen->name, "exec_events") &&
                         !text_equal(chosen->name, "read") && !text_equal(chosen->name, "pack") &&
                         !text_equal(chosen->name, "watch");
    caller->socket =
        call_send(rig.socket, &(struct call_request){chosen->name, args, .body = &body}, -1);
}

static void require_json(const struct buffer *text)
{
    AUTO_JSON *value = json_loadb(buffer_text(text), text->length, JSON_ALLOW_NUL, NULL);
    REQUIRE(json_is_object(value));
    if (json_get_string(value, "watch_id"))
        snprintf(rig.watch_id, sizeof rig.watch_id, "%s", json_get_string(value, "watch_id"));
}

/* Whatever the executor says, a whole answer is well formed. */
static void read_answer(struct scripted_caller *caller)
{
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = caller->socket < 0 ? -1 : ipc_msg_receive(caller->socket, &ipc_msg);
    if (caller->pipe >= 0)
        drain(caller->pipe, &caller->streamed);
    if (received <= 0)
        return;
    if (ipc_msg.kind == IPC_MSG_STREAM) {
        REQUIRE(caller->pipe < 0);
        caller->pipe = fd_take(&ipc_msg.fds[0]);
        return;
    }
    if (caller->wants_json || ipc_msg.kind == IPC_MSG_REFUSAL)
        require_json(ipc_msg.kind == IPC_MSG_WHOLE ? &caller->streamed : &ipc_msg.body);
    hang_up(caller);
}

/* Well formed, so that it gets past the decoder, but in any order and for any job. */
static void send_reply(void)
{
    static const int statuses[] = {0, 0x100, SIGKILL, 0x137f};
    static const size_t lengths[] = {0, 1, 9, 300, 32768, MAX_DATA_SIZE};
    static char bytes[MAX_DATA_SIZE];
    AUTO_BUFFER struct buffer frame = {0};
    struct reply reply = {(enum reply_kind)take(REPLY_KIND_COUNT), .bytes = bytes, .pid = 2,
                          .entries = {&(struct dir_entry){"\xff"}, 1}};
    reply.id = take(8);
    size_t detail = take(256);
    reply.credit = detail & 1 ? 0 : detail << 8;
    reply.stream = (detail & 2) != 0;
    reply.length = lengths[(detail >> 2) % COUNT_OF(lengths)];
    reply.status = statuses[detail % COUNT_OF(statuses)];
    reply.output_bytes = detail & 4 ? JSON_MAX_INTEGER : 0;
    reply.step = (enum failed_step)(detail % (STEP_EXEC + 1));
    reply.errnum = (int)(1 + detail / 8);
    reply.file = detail >> 7;
    memset(bytes, (int)detail, reply.length);
    reply_encode(&reply, &frame);
    (void)!write(rig.replies, frame.data, frame.length);
}

/* The header of a large file, or of a folder's member. Its sizes are those that a DATA can have. */
static void send_member(void)
{
    static const char *const names[] = {"a", "a/b", "b"};
    static const uint64_t sizes[] = {0, 9, UINT64_C(5) * MAX_DATA_SIZE};
    AUTO_BUFFER struct buffer header = {0}, frame = {0};
    struct dir_entry entry = {names[take(COUNT_OF(names))], .target = "/"};
    entry.type = (enum entry_type)take(ENTRY_HARD_LINK + 1);
    entry.size = entry.type == ENTRY_FILE ? sizes[take(COUNT_OF(sizes))] : 0;
    member_encode(&entry, &header);
    reply_encode(
        &(struct reply){REPLY_DATA, take(8), .stream = MEMBER_HEADER, header.data, header.length},
        &frame);
    (void)!write(rig.replies, frame.data, frame.length);
}

/* An event, or the mark that follows some. */
static void send_watch_event(void)
{
    static const char *const paths[] = {NULL, ".", "a/\xff", "../a"};
    AUTO_BUFFER struct buffer data = {0}, frame = {0};
    struct entry_details details = {"\xff", .resolved = "/"};
    const struct file_event event = {
        EVENT_CHMOD, paths[take(COUNT_OF(paths))], true, {"a", .details = &details}};
    if (event.path)
        file_event_encode(&event, &data);
    reply_encode(&(struct reply){REPLY_DATA, take(8),
                                 .stream = event.path ? WATCH_EVENTS : WATCH_MARK,
                                 buffer_text(&data), data.length},
                 &frame);
    (void)!write(rig.replies, frame.data, frame.length);
}

static void take_step(void)
{
    enum fuzz_step step = (enum fuzz_step)take(FUZZ_STEP_COUNT);
    struct scripted_caller *caller = &rig.callers[step == FUZZ_REPLY ? 0 : take(CALLER_COUNT)];
    if (step == FUZZ_CALL) {
        call(caller);
    } else if (step == FUZZ_REPLY) {
        send_reply();
    } else if (step == FUZZ_MEMBER) {
        send_member();
    } else if (step == FUZZ_WATCH_EVENT) {
        send_watch_event();
    } else if (step == FUZZ_RAW_REPLY && rig.script.length > 0) {
        struct slice raw = take_piece(&rig.script, 128);
        (void)!write(rig.replies, raw.at, raw.length);
    } else if (step == FUZZ_READ_ANSWERS) {
        for (size_t i = 0; i < CALLER_COUNT; i++)
            read_answer(&rig.callers[i]);
    } else if (step == FUZZ_HANG_UP) {
        hang_up(caller);
    } else if (step == FUZZ_INTERRUPT && caller->socket >= 0) {
        ipc_msg_send(caller->socket, IPC_MSG_INTERRUPT, NULL, 0, NULL);
    } else if (step == FUZZ_COMMIT && rig.commit_done >= 0) {
        rig.commit_fails = caller == &rig.callers[1];
        eventfd_write(rig.commit_done, 1);
    }
}

/* Only the credit of a rolling stream may pass the quota. */
static void check_store(void)
{
    const struct cell_execs *execs = rig.cell->execs;
    const struct cell_exec *exec;
    uint64_t held = 0, slack = 0;
    TAILQ_FOREACH (exec, &execs->list, in_cell) {
        for (size_t i = 0; i < COUNT_OF(exec->output); i++)
            held += exec->output[i].end - exec->output[i].start;
        slack += exec->is_detached ? 2 * ROLLING_OUTPUT_WINDOW : 0;
    }
    REQUIRE(held <= execs->store.used && execs->store.used <= OUTPUT_QUOTA + slack);
    /* A file change is busy too, and has a job or waits for its record. */
    REQUIRE(rig.cell->busy_count >= execs_count(rig.cell).live);
    REQUIRE(rig.cell->busy_count == execs_count(rig.cell).live ||
            !TAILQ_EMPTY(&rig.cell->executor.jobs) || !TAILQ_EMPTY(&rig.cell->records.waits));
}

static void drive(struct task *task)
{
    struct task_driver *driver = task->request->driver;
    struct pollfd entries[DRIVER_POLL_COUNT] = {0};
    AUTO_BUFFER struct buffer scratch = {0};
    driver->begin(driver, task);
    reply_encode(&(struct reply){REPLY_HELLO}, &scratch);
    REQUIRE(fd_write_all(rig.replies, scratch.data, scratch.length) == 0);
    for (int steps = 0; steps < MAX_STEPS && rig.script.length && !task->outcome.reason; steps++) {
        take_step();
        for (int turn = 0; turn < TURNS_PER_STEP && !task->outcome.reason; turn++)
            task->outcome.reason = driver->move(driver, entries);
        buffer_set_length(&scratch, 0);
        drain(rig.jobs, &scratch);
        check_store();
    }
    driver->stop(driver);
    driver->conclude(driver);
    /* The supervisor would wait for those that still have output to read. */
    for (size_t i = 0; i < CALLER_COUNT; i++) {
        read_answer(&rig.callers[i]);
        hang_up(&rig.callers[i]);
    }
    REQUIRE(TAILQ_EMPTY(&rig.cell->executor.jobs) && TAILQ_EMPTY(&rig.cell->records.waits));
}

static void observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out)
{
    (void)sandbox;
    out->saw_syscalls = true;
    out->reached[LIMIT_MEMORY] = checks_limits && rig.denial_count % 2;
    out->denials = json_pack("[{s:s, s:s, s:I}]", "kind", "syscall", "name", "mount", "count",
                             ++rig.denial_count / 2);
}

/* The linker puts these in place of the real ones. */
__typeof__(task_run) __wrap_task_run;
__typeof__(task_free) __wrap_task_free;
__typeof__(compile_request) __wrap_compile_request;
__typeof__(compiled_leave) __wrap_compiled_leave;
__typeof__(journal_commit_begin) __wrap_journal_commit_begin;
__typeof__(journal_commit_end) __wrap_journal_commit_end;
const char *__wrap_spawn_find_helper(struct arena *arena, const char *name, struct error *err);

int __wrap_task_run(struct task *task, struct arena *arena, const struct compiled *compiled,
                    const struct request *request, struct error *err)
{
    int jobs[2], replies[2];
    (void)err;
    REQUIRE(pipe2(jobs, O_NONBLOCK) == 0 && pipe2(replies, O_NONBLOCK) == 0);
    fcntl(replies[0], F_SETPIPE_SZ, PIPE_SIZE);
    task_init(task, arena, compiled, request);
    task->streams.input.to = jobs[1];
    task->streams.outputs[0].from = replies[0];
    rig.jobs = jobs[0];
    rig.replies = replies[1];
    rig.cell = (struct cell *)request->driver;
    drive(task);
    return 0;
}

void __wrap_task_free(struct task *task)
{
    streams_free(&task->streams);
    journal_close(&task->journal);
}

int __wrap_compile_request(struct arena *arena, const struct policy *policy,
                           const char *backend_name, const struct request *request,
                           struct compiled *out, struct diagnostics *diags, struct error *err)
{
    (void)arena, (void)policy, (void)backend_name, (void)request, (void)diags, (void)err;
    *out = rig.compiled;
    return 0;
}

void __wrap_compiled_leave(struct compiled *compiled)
{
    (void)compiled;
}

const char *__wrap_spawn_find_helper(struct arena *arena, const char *name, struct error *err)
{
    (void)arena, (void)name, (void)err;
    return "/";
}

int __wrap_journal_commit_begin(struct journal *journal, struct error *err)
{
    (void)err;
    REQUIRE(rig.commit_done < 0);
    rig.commit_size = json_array_size(journal->pending);
    return rig.commit_done = eventfd(0, EFD_CLOEXEC);
}

int __wrap_journal_commit_end(struct journal *journal, struct error *err)
{
    fd_close(&rig.commit_done);
    if (rig.commit_fails && rig.commit_size % 2)
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE, "the log is locked");
    for (size_t i = 0; i < rig.commit_size; i++, journal->position.last++)
        REQUIRE(json_array_remove(journal->pending, 0) == 0);
    return rig.commit_fails ? error_coded(err, ERROR_AUDIT_UNAVAILABLE, "the sync failed") : 0;
}

static void on_ended(const struct task *task, void *context)
{
    (void)task, (void)context;
}

static void run_cell(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    struct request request = {.task_id = "c", .output_quota = OUTPUT_QUOTA};
    int descriptors = count_descriptors(), theirs = -1;
    rig.script = input;
    rig.commit_done = -1;
    rig.denial_count = 0;
    for (size_t i = 0; i < CALLER_COUNT; i++)
        rig.callers[i] = (struct scripted_caller){-1, -1};
    REQUIRE(fd_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &rig.socket, &theirs) == 0);
    REQUIRE(cell_run(theirs, &arena, rig.compiled.plan->policy, NULL, &request, on_ended, NULL) ==
            0);
    int *held[] = {&theirs, &rig.socket, &rig.jobs, &rig.replies, &rig.commit_done};
    for (size_t i = 0; i < COUNT_OF(held); i++)
        fd_close(held[i]);
    REQUIRE(count_descriptors() == descriptors);
}

part *const parts[] = {run_cell, NULL};

/* Each kind of command starts, meets each kind of call, prints more than the quota, and ends. */
static void seed_script(char command, char other)
{
    AUTO_BUFFER struct buffer script = {0};
    const char start[] = {FUZZ_CALL,     0, command, 0,         FUZZ_COMMIT, 0,     FUZZ_REPLY,
                          REPLY_STARTED, 1, 2,       FUZZ_CALL, 2,           other, command,
                          FUZZ_COMMIT,   0};
    const char print[] = {FUZZ_REPLY, REPLY_DATA, 1, (char)0x8d, FUZZ_READ_ANSWERS, 0};
    const char end[] = {FUZZ_REPLY, REPLY_ENDED, 1, 4};
    buffer_append(&script, start, sizeof start);
    for (int i = 0; i < 5; i++)
        buffer_append(&script, print, sizeof print);
    buffer_append(&script, end, sizeof end);
    for (int i = 0; i < 30; i++)
        buffer_append(&script, (char[]){FUZZ_READ_ANSWERS, 0}, 2);
    seed(run_cell, bytes_of(&script));
}

/* Each kind of call is the first job, and meets the replies of a write and of a download. */
static void seed_file_scripts(char chosen)
{
    const char change[] = {
        FUZZ_CALL, 0,          chosen,     0, FUZZ_REPLY, REPLY_CREDIT,      1, 2, FUZZ_COMMIT,
        0,         FUZZ_REPLY, REPLY_DONE, 1, 1,          FUZZ_READ_ANSWERS, 0};
    const char download[] = {
        FUZZ_CALL,  0,          chosen, 0,          FUZZ_MEMBER,       0, 0,
        ENTRY_FILE, 1,          1,      FUZZ_REPLY, REPLY_DATA,        1, 9,
        FUZZ_REPLY, REPLY_DONE, 1,      1,          FUZZ_READ_ANSWERS, 0, FUZZ_READ_ANSWERS,
        0};
    seed(run_cell, (struct slice){change, sizeof change});
    seed(run_cell, (struct slice){download, sizeof download});
}

static char index_of_call(const char *name)
{
    char index = 0;
    while (!text_equal(scripted_calls[(int)index].name, name))
        index++;
    return index;
}

/* A watch that comes into place and has an event, and then another call that names it. */
static void seed_watch_script(const char *first, const char *then)
{
    const char script[] = {
        FUZZ_CALL, 0, index_of_call(first), 0, FUZZ_WATCH_EVENT, 0, 0, 1, FUZZ_READ_ANSWERS, 0,
        FUZZ_CALL, 1, index_of_call(then),  0, FUZZ_WATCH_EVENT, 0, 2, 1, FUZZ_WATCH_EVENT,  0,
        0,         1, FUZZ_READ_ANSWERS,    0};
    seed(run_cell, (struct slice){script, sizeof script});
}

void prepare(void)
{
    static const struct backend backend = {.observe = observe};
    static const struct plan_target target = {"namespace",        ISOLATION_NAMESPACE,
                                              .namespaces = true, .rootfs = true,
                                              .landlock_abi = 2,  .cgroup_version = {2, 2, 2, 2},
                                              .cache_dir = -1};
    struct diagnostics diags = {.arena = &rig.arena};
    const struct policy *policy = policy_load(&rig.arena, "medium", NULL, &diags);
    struct limit limits[LIMIT_COUNT];
    request_apply_limits(&(struct request){.captures = true}, policy, limits, &diags);
    rig.compiled =
        (struct compiled){&backend, .state_dir = scratch_dir(),
                          .plan = plan_build(&rig.arena, policy, limits, &target, &diags)};
    REQUIRE(rig.compiled.plan);
    signal(SIGPIPE, SIG_IGN);
    seed_watch_script("watch", "watch");
    seed_watch_script("watch_open", "watch_poll");
    seed_watch_script("watch_open", "watch_close");
    for (size_t chosen = 0; chosen < COUNT_OF(scripted_calls); chosen++)
        seed_file_scripts((char)chosen);
    for (char command = 0; command < 4; command++)
        for (size_t other = 0; other < COUNT_OF(scripted_calls); other++)
            seed_script(command, (char)other);
}
