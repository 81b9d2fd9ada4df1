/* The relay, between a supervisor played by the test and a guest that follows a script. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/guest/mux/mux.h"
#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/guest_config.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/loopback.h"
#include "compiler/compile.h"
#include "compiler/plan/guest.h"
#include "programs/relay/relay.h"

enum {
    TIMEOUT_MS = 20000,
    LAST_OUTPUT_SIZE = 3000 * 1000 /* more than the largest pipe holds */
};

/* What the guest does, and its ends of the mux and the log. */
static void (*script)(void);
static struct mux_frame breach;
static int guest_mux, guest_log;

static void put(const struct mux_frame *frame)
{
    char header[FRAME_HEADER_SIZE];
    frame_write_header(frame, header);
    fd_write_all(guest_mux, header, sizeof header);
    fd_write_all(guest_mux, frame->payload, frame->length);
}

static void put_guest_event(enum frame_type type, const struct guest_event *guest_event)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_event_encode(guest_event, &bytes);
    put(&(struct mux_frame){type, 0, bytes.data, bytes.length});
}

static void become_ready(void)
{
    put(&(struct mux_frame){FRAME_HELLO, MUX_VERSION});
    put_guest_event(FRAME_MESSAGE, &(struct guest_event){GUEST_EVENT_READY});
}

static int start_script(struct arena *arena, const struct monitor_start *start,
                        struct monitor_process *out, struct error *err)
{
    (void)arena, (void)err;
    AUTO_FD int theirs = -1;
    assert_int_equal(fd_socket_pair(SOCK_STREAM, &out->mux, &theirs), 0);
    out->name = "script";
    out->ring = -1;
    out->pid = fork();
    if (out->pid != 0)
        return out->pid < 0 ? -1 : 0;
    guest_mux = dup2(theirs, STDIN_FILENO);
    guest_log = dup2(start->log, STDOUT_FILENO);
    close_range(STDERR_FILENO, ~0U, 0);
    script();
    for (char byte; read(guest_mux, &byte, 1) > 0;)
        continue;
    _exit(0);
}

static int fail_monitor_job(struct arena *arena, const struct monitor_start *start,
                            struct error *err)
{
    (void)arena;
    for (int line = 0; line < 20000; line++)
        dprintf(start->log, "line %d\n", line);
    return error_set(err, "it did not boot");
}

static const struct monitor scripted = {"script", .start = start_script,
                                        .run_monitor_job = fail_monitor_job};

static int write_guest_config(void)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer bytes = {0};
    static const struct plan_guest guest = {
        .landlock_abi = 2, .has_cgroups = true, .boundary = "", .host_landlock_abi = 2};
    const struct plan_target target = {"microvm",          ISOLATION_MICROVM,
                                       .namespaces = true, .rootfs = true,
                                       .landlock_abi = 2,  .cgroup_version = {1, 1, 1, 1},
                                       .cache_dir = -1,    .guest = &guest};
    struct diagnostics diags = {.arena = &arena};
    const struct policy *policy = policy_load(&arena, "medium", NULL, &diags);
    struct plan plan =
        *plan_inside_guest(plan_build(&arena, policy, policy->limits, &target, &diags));
    plan.network.is_on = true;
    LIST_PUSH(&arena, plan.network.listeners, {INADDR_LOOPBACK, 1});
    char *words[] = {arena_strdup(&arena, "true"), NULL};
    guest_config_encode(&(struct sandbox_spec){&plan, "id", words, .cwd = "", .environment = words},
                        &bytes);
    int guest_config = memfd_create("guest-config", 0);
    assert_int_equal(fd_write_all(guest_config, bytes.data, bytes.length), 0);
    return guest_config;
}

struct run {
    pid_t relay;
    int control, output;
};

static struct run start_relay(void (*guest)(void))
{
    struct run run;
    AUTO_FD int guest_config = write_guest_config();
    AUTO_FD int theirs = -1;
    int output[2];
    assert_false(fd_socket_pair(SOCK_SEQPACKET, &run.control, &theirs) || pipe(output));
    script = guest;
    run.relay = fork();
    if (run.relay == 0) {
        close(run.control);
        dup2(output[1], STDOUT_FILENO);
        dup2(open("/dev/null", O_RDWR), STDERR_FILENO);
        _exit(relay_task(&scripted, NULL, theirs, guest_config) < 0);
    }
    close(output[1]);
    run.output = output[0];
    return run;
}

static struct guest_event hear(const struct run *run)
{
    static char bytes[CONTROL_MESSAGE_CAP];
    struct guest_event guest_event;
    struct error err;
    assert_int_equal(fd_wait(run->control, POLLIN, clock_now_ms() + TIMEOUT_MS), 1);
    ssize_t got = recv(run->control, bytes, sizeof bytes, 0);
    assert_true(got > 0);
    assert_int_equal(guest_event_decode(bytes, (size_t)got, &guest_event, &err), 0);
    json_decref(guest_event.report.denials);
    return guest_event;
}

static void assert_exits(struct run *run, int code)
{
    int status;
    fd_close(&run->control);
    assert_int_equal(waitpid(run->relay, &status, 0), run->relay);
    assert_int_equal(status, W_EXITCODE(code, 0));
    fd_close(&run->output);
}

static void assert_fails(void (*guest)(void), enum sandbox_event_kind kind, const char *reason)
{
    struct run run = start_relay(guest);
    if (kind == EVENT_CRASHED)
        assert_int_equal(hear(&run).kind, GUEST_EVENT_READY);
    struct guest_event guest_event = hear(&run);
    assert_int_equal(guest_event.event.kind, kind);
    assert_string_equal(guest_event.event.error.message, reason);
    assert_exits(&run, 1);
}

static void exit_at_once(void)
{
    dprintf(guest_log, "no such\033[2J machine\r\n\r\ngiving up\n");
    _exit(3);
}

static void speak_another_version(void)
{
    put(&(struct mux_frame){FRAME_HELLO, MUX_VERSION + 1});
}

static void test_a_guest_that_never_comes_up_is_a_failed_set_up(void **state)
{
    (void)state;
    assert_fails(exit_at_once, EVENT_SETUP_FAILED,
                 "the guest's monitor (script) exited with status 3; its log says: "
                 "no such\\x1b[2J machine | giving up");
    assert_fails(speak_another_version, EVENT_SETUP_FAILED,
                 "the guest broke the protocol: version 2 of the protocol, where this sealcell "
                 "speaks 1");
}

static void panic(void)
{
    become_ready();
    dprintf(guest_log, "booted\n[1.0] Kernel panic - not syncing\n");
    for (int i = 0; i < 1000; i++)
        dprintf(guest_log, "\n");
    raise(SIGKILL);
}

static void close_mux(void)
{
    become_ready();
    shutdown(guest_mux, SHUT_WR);
}

static void give_up(void)
{
    become_ready();
    put(&(struct mux_frame){FRAME_FAILURE, 0, "no memory", 9});
}

static void test_a_guest_that_is_lost_is_a_crash_with_its_cause(void **state)
{
    (void)state;
    assert_fails(panic, EVENT_CRASHED,
                 "the guest's monitor (script) was killed by signal 9; its log says: "
                 "Kernel panic - not syncing");
    assert_fails(close_mux, EVENT_CRASHED, "the guest closed its channel");
    assert_fails(give_up, EVENT_CRASHED, "the guest's agent failed: no memory");
}

static void commit_breach(void)
{
    become_ready();
    put(&breach);
}

static void end_twice(void)
{
    become_ready();
    for (int i = 0; i < 2; i++)
        put_guest_event(FRAME_LAST_MESSAGE,
                        &(struct guest_event){GUEST_EVENT_SANDBOX, {EVENT_ENDED}});
}

static void claim_the_last_sync(void)
{
    become_ready();
    put_guest_event(FRAME_MESSAGE,
                    &(struct guest_event){GUEST_EVENT_SYNCED, .folders = 1, .is_last = true});
}

static void claim_that_the_output_has_ended(void)
{
    become_ready();
    put_guest_event(FRAME_MESSAGE, &(struct guest_event){GUEST_EVENT_OUTPUT_ENDED});
}

static void report_and_run_on(void)
{
    AUTO_JSON *denials = json_array();
    become_ready();
    put_guest_event(FRAME_MESSAGE,
                    &(struct guest_event){GUEST_EVENT_REPORT, .report.denials = denials});
}

static void test_a_guest_that_breaks_a_rule_is_ended(void **state)
{
    (void)state;
    static const struct termios modes;
    static const struct {
        struct mux_frame frame;
        const char *reason;
    } breaches[] = {
        {{99}, "a frame of the unknown type 99"},
        {{FRAME_HELLO, MUX_VERSION}, "an unexpected 'hello' frame"},
        {{FRAME_RESIZE, 0, "12345678", 8}, "an unexpected 'resize' frame"},
        {{FRAME_TERMINAL_MODES, 0, &modes, sizeof modes}, "an unexpected 'terminal modes' frame"},
        {{FRAME_MESSAGE, 0, "?", 1}, "the guest sent a malformed message"},
        {{FRAME_DATA, STREAM_INPUT, "x", 1}, "the frame 'data', which stream 0 cannot take"},
        {{FRAME_CONNECT, 0, "123456789012", 12}, "an unexpected 'connect' frame"},
        {{FRAME_CONNECTED, FIRST_CONNECTION, "\0\0\0\0\0\0\0\0", 8},
         "an answer to connection request 0, which was not made"},
        {{FRAME_CONNECTED, FIRST_CONNECTION, "\0\0\0\1\0\0\0\0", 8},
         "an answer to connection request 16777216, which was not made"},
        {{FRAME_OPEN, STREAM_OUTPUT, "\1\0\0\x7f\1\0\0\0", 8}, "connection 1 opened out of turn"},
        {{FRAME_OPEN, FIRST_CONNECTION, "\1\0\0\x7f\1\0\1\0", 8},
         "a connection to port 65537, where the task has no listener"},
        {{FRAME_OPEN, FIRST_CONNECTION, "\2\0\0\x7f\1\0\0\0", 8},
         "a connection to port 1, where the task has no listener"},
    };
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(breaches); i++) {
        breach = breaches[i].frame;
        assert_fails(commit_breach, EVENT_CRASHED,
                     arena_printf(&arena, "the guest broke the protocol: %s", breaches[i].reason));
    }
    assert_fails(end_twice, EVENT_CRASHED,
                 "the guest broke the protocol: the task was ended twice");
    assert_fails(claim_the_last_sync, EVENT_CRASHED,
                 "the guest broke the protocol: news of a sync, which only the host can give");
    assert_fails(claim_that_the_output_has_ended, EVENT_CRASHED,
                 "the guest broke the protocol: output outside its stream");
    assert_fails(report_and_run_on, EVENT_CRASHED,
                 "the guest broke the protocol: a report that does not end the task");
}

/* Reads frames until there is more credit for the output. */
static size_t await_credit(void)
{
    static char bytes[FRAME_HEADER_SIZE + FRAME_PAYLOAD_CAP];
    struct mux_frame frame;
    struct error err;
    for (size_t length = 0; read(guest_mux, bytes + length++, 1) == 1;) {
        if (frame_parse(bytes, length, &frame, &err) <= 0)
            continue;
        if (frame.type == FRAME_CREDIT)
            return frame_word(&frame, 0);
        length = 0;
    }
    _exit(1);
}

static void end_ahead_of_the_output(void)
{
    char piece[1000];
    become_ready();
    put_guest_event(FRAME_LAST_MESSAGE, &(struct guest_event){GUEST_EVENT_SANDBOX, {EVENT_ENDED}});
    put_guest_event(FRAME_LAST_MESSAGE, &(struct guest_event){GUEST_EVENT_REPORT});
    size_t credit = FIRST_WINDOW;
    for (size_t sent = 0; sent < LAST_OUTPUT_SIZE; sent += sizeof piece, credit -= sizeof piece) {
        if (credit < sizeof piece)
            credit += await_credit();
        memset(piece, (char)(sent / sizeof piece), sizeof piece);
        put(&(struct mux_frame){FRAME_DATA, STREAM_OUTPUT, piece, sizeof piece});
    }
    put(&(struct mux_frame){FRAME_END, STREAM_OUTPUT});
    put(&(struct mux_frame){FRAME_END, STREAM_ERRORS});
}

static void test_the_end_waits_for_the_output_but_not_for_its_reader(void **state)
{
    (void)state;
    struct run run = start_relay(end_ahead_of_the_output);
    AUTO_BUFFER struct buffer output = {0};
    AUTO_BUFFER struct buffer rest = {0};
    struct guest_event event;
    assert_int_equal(hear(&run).kind, GUEST_EVENT_READY);
    while ((event = hear(&run)).kind == GUEST_EVENT_OUTPUT && event.output == 0)
        buffer_append(&rest, event.piece.bytes, event.piece.length);
    assert_int_equal(event.kind, GUEST_EVENT_OUTPUT_ENDED);
    assert_int_equal(hear(&run).event.kind, EVENT_ENDED);
    assert_int_equal(fd_read_all(run.output, LAST_OUTPUT_SIZE, &output), 0);
    buffer_append(&output, rest.data, rest.length);
    assert_int_equal(output.length, LAST_OUTPUT_SIZE);
    for (size_t at = 0; at < output.length; at++)
        assert_int_equal(output.data[at], (char)(at / 1000));
    assert_int_equal(hear(&run).kind, GUEST_EVENT_REPORT);
    assert_exits(&run, 0);
}

static void test_the_relay_goes_with_its_supervisor(void **state)
{
    (void)state;
    struct run run = start_relay(become_ready);
    assert_int_equal(hear(&run).kind, GUEST_EVENT_READY);
    assert_exits(&run, 0);
}

static void test_a_failed_monitor_job_shows_the_end_of_a_long_log(void **state)
{
    (void)state;
    struct error err;
    assert_int_equal(relay_monitor_job(&scripted, NULL, &err), -1);
    assert_true(text_starts_with(err.message, "it did not boot; its log says: line 199"));
    assert_non_null(strstr(err.message, "| line 19999"));
}

static void test_the_supervisor_connects_no_socket_that_a_relay_gave_it(void **state)
{
    (void)state;
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    struct loopback_dial dial;
    struct loopback_target target;
    assert_int_equal(fd_socket_pair(SOCK_SEQPACKET, &ours, &theirs), 0);
    /* Nothing can listen at port 0. */
    assert_int_equal(loopback_dial_start(&dial, ours, loopback_localhost(0)), 0);
    dial.distrusts_server = true;
    loopback_reply_with_new_sockets(loopback_take_request(theirs, &target));
    assert_int_equal(loopback_dial_advance(&dial), -1);
    assert_int_equal(errno, EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_guest_that_never_comes_up_is_a_failed_set_up),
        cmocka_unit_test(test_a_guest_that_is_lost_is_a_crash_with_its_cause),
        cmocka_unit_test(test_a_guest_that_breaks_a_rule_is_ended),
        cmocka_unit_test(test_the_end_waits_for_the_output_but_not_for_its_reader),
        cmocka_unit_test(test_the_relay_goes_with_its_supervisor),
        cmocka_unit_test(test_the_supervisor_connects_no_socket_that_a_relay_gave_it),
        cmocka_unit_test(test_a_failed_monitor_job_shows_the_end_of_a_long_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
