/* Hosts with unusual signals, descriptors and limits. It stands in for malloc and pidfd_open. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

void *__libc_realloc(void *old, size_t size);
void __libc_free(void *block);

static long allocations_until_failure, live_blocks;
static enum {
    PIDFD_AT_ONCE,
    PIDFD_TOO_LATE,
    PIDFD_NEVER
} pidfd_mode;

void *realloc(void *ptr, size_t size)
{
    if (allocations_until_failure > 0 && --allocations_until_failure == 0) {
        errno = ENOMEM;
        return NULL;
    }
    live_blocks += !ptr;
    return __libc_realloc(ptr, size ? size : 1);
}

/* Through a volatile, or the compiler would turn each of these into a call of itself. */
static void *(*volatile resize)(void *, size_t) = realloc;

void *malloc(size_t size)
{
    return resize(NULL, size);
}

void *calloc(size_t nmemb, size_t size)
{
    void *block = resize(NULL, nmemb * size);
    return block ? memset(block, 0, nmemb * size) : NULL;
}

void free(void *ptr)
{
    live_blocks -= !!ptr;
    __libc_free(ptr);
}

int pidfd_open(pid_t pid, unsigned flags)
{
    if (pidfd_mode == PIDFD_TOO_LATE)
        waitpid(pid, NULL, 0);
    errno = EMFILE;
    return pidfd_mode == PIDFD_NEVER ? -1 : (int)syscall(SYS_pidfd_open, pid, flags);
}

static bool use_everything(void)
{
    sealcell_policy *policy =
        sealcell_policy_load("own.policy", WORDS("state=own-state"), &last_error);
    sealcell_result *result =
        policy ? sealcell_run(policy, WORDS("printf", "\\377"), NULL, &last_error) : NULL;
    CHECK(!result || same(sealcell_result_stdout(result, NULL), "\377"));
    CHECK(!result ||
          same(sealcell_result_text(result, "policy.sha256"), sealcell_policy_sha256(policy)));
    bool worked = result;
    sealcell_result_free(result);
    sealcell_policy_free(policy);
    return worked;
}

static void each_failed_allocation_is_an_error_and_leaks_nothing(void)
{
    write_file("own.policy", "extends \"medium\"\n");
    CHECK(use_everything());
    long blocks = live_blocks;
    int failures = 0;
    for (long nth = 1; allocations_until_failure == 0; nth++) {
        allocations_until_failure = nth;
        if (!use_everything()) {
            CHECK(same(last_error.code, "out_of_memory"));
            failures++;
        }
        CHECK(live_blocks == blocks);
    }
    allocations_until_failure = 0;
    CHECK(failures > 40 && access(getenv("SEALCELL_STATE"), F_OK) < 0);
}

static void a_lack_of_descriptors_is_an_error(void)
{
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    for (rlim_t max = 3; max < 8; max++) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){max, usual.rlim_max}) == 0);
        sealcell_task *task = sealcell_start(NULL, WORDS("true"), NULL, &last_error);
        CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        CHECK_FAILS(task, "system_error");
    }
    pidfd_mode = PIDFD_NEVER;
    CHECK_FAILS(sealcell_start(NULL, WORDS("sleep", "20"), NULL, &last_error), "system_error");
}

static void a_supervisor_that_is_reaped_before_it_is_watched_still_answers(void)
{
    pidfd_mode = PIDFD_TOO_LATE;
    sealcell_task *task = sealcell_start(NULL, WORDS("true"), NULL, &last_error);
    CHECK(task && poll(&(struct pollfd){sealcell_task_fd(task), POLLIN}, 1, 0) == 1);
    expect_end(task, "exited");
}

static void a_file_size_limit_raises_no_signal(void)
{
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max}) == 0);
    sealcell_task *task = sealcell_start(NULL, WORDS("cat"), WORDS("stdin=12345"), &last_error);
    CHECK(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK_FAILS(task, "system_error");
}

static void check_close_on_exec(void)
{
    for (int fd = 3; fd < 100; fd++)
        CHECK(fcntl(fd, F_GETFD) != 0);
}

static void every_descriptor_is_close_on_exec(void)
{
    /* Were 3 free, each would be born there and then copied. */
    int taken = open("/dev/null", O_RDONLY | O_CLOEXEC);
    sealcell_task *task = sealcell_start(NULL, WORDS("true"), NULL, &last_error);
    check_close_on_exec();
    expect_end(task, "exited");
    close(taken);
}

static void closed_standard_streams_stay_closed(void)
{
    for (int fd = 0; fd < 3; fd++)
        CHECK(dup2(fd, 100 + fd) >= 0 && close(fd) == 0);
    sealcell_task *task = start_sleeper("unseen");
    for (int fd = 0; fd < 3; fd++)
        CHECK(fcntl(fd, F_GETFD) < 0);
    check_close_on_exec();
    echo_through(NULL, "heard");
    sealcell_task_free(task);
    for (int fd = 0; fd < 3; fd++)
        CHECK(dup2(100 + fd, fd) == fd && close(100 + fd) == 0);
}

static sealcell_task *volatile doomed;
static volatile sig_atomic_t ticks;

static void on_tick(int number)
{
    if (number == SIGALRM && ++ticks > 50)
        sealcell_task_cancel(doomed); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static void signals_may_interrupt_and_cancel_and_their_actions_are_kept(void)
{
    struct sigaction before[NSIG] = {0};
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGTERM);
    CHECK(sigprocmask(SIG_SETMASK, &mask, NULL) == 0);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick}, NULL) == 0);
    signal(SIGCHLD, SIG_IGN);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);

    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    echo_through(NULL, "interrupted");
    sealcell_task *task = start_sleeper("doomed");
    ticks = 0;
    doomed = task;
    sealcell_result *result = sealcell_task_wait(task, &last_error);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    CHECK(same(sealcell_result_text(result, "reason"), "cancelled"));
    sealcell_result_free(result);
    sealcell_task_free(task);

    CHECK(sigprocmask(SIG_SETMASK, NULL, &mask) == 0);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        CHECK(after.sa_handler == before[number].sa_handler);
        CHECK(after.sa_flags == before[number].sa_flags);
        CHECK((sigismember(&mask, number) == 1) == (number == SIGTERM));
    }
}

static void freeing_a_running_task_destroys_it_but_not_in_a_fork(void)
{
    sealcell_task *task = start_sleeper("freed");
    pid_t copy = fork();
    if (copy == 0) {
        sealcell_task_free(task);
        _exit(0);
    }
    CHECK(waitpid(copy, NULL, 0) == copy);
    CHECK(poll(&(struct pollfd){sealcell_task_fd(task), POLLIN}, 1, 200) == 0);
    sealcell_task_free(task);
    CHECK(has_no_children());
    sealcell_result *receipt = sealcell_receipt("freed", NULL, &last_error);
    size_t length;
    const char *text = sealcell_result_json(receipt, &length);
    sealcell_result *verdict = sealcell_receipt_verify(text, length, NULL, NULL, &last_error);
    CHECK(verdict && strstr(text, "cancelled"));
    sealcell_result_free(verdict);
    sealcell_result_free(receipt);
}

/* For a test that looks at the supervisor from outside, and then kills the host. */
static void hold_a_task(void)
{
    sigset_t all;
    sigfillset(&all);
    signal(SIGHUP, SIG_IGN);
    CHECK(sigprocmask(SIG_SETMASK, &all, NULL) == 0);
    CHECK(dup2(open("host-only", O_RDONLY | O_CREAT, 0600), 50) == 50);
    sealcell_task *task = start_sleeper("held");
    CHECK(write(STDOUT_FILENO, "running\n", 8) == 8);
    CHECK_FAILS(sealcell_task_wait(task, &last_error), "program_failed");
    CHECK(strstr(last_error.message, "killed by signal 9"));
    _exit(0);
}

const struct scenario scenarios[] = {
    SCENARIO(each_failed_allocation_is_an_error_and_leaks_nothing),
    SCENARIO(a_lack_of_descriptors_is_an_error),
    SCENARIO(a_supervisor_that_is_reaped_before_it_is_watched_still_answers),
    SCENARIO(a_file_size_limit_raises_no_signal),
    SCENARIO(every_descriptor_is_close_on_exec),
    SCENARIO(closed_standard_streams_stay_closed),
    SCENARIO(signals_may_interrupt_and_cancel_and_their_actions_are_kept),
    SCENARIO(freeing_a_running_task_destroys_it_but_not_in_a_fork),
    {"hold_a_task", hold_a_task},
    {0},
};
