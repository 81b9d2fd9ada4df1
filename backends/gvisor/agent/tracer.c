#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/gvisor/agent/init.h"
#include "backends/linux/denials.h"

int tracer_attach(pid_t command)
{
    const long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACECLONE |
                         PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    return (int)ptrace(PTRACE_SEIZE, command, NULL, options);
}

static void resume(pid_t thread, long signal)
{
    ptrace(PTRACE_CONT, thread, NULL, signal);
}

/*
 * gVisor queues a signal for a stopped thread without waking it, and does not look at the queue
 * when a stop inside a syscall ends. So the signal would wait for the next one. An interrupt stops
 * the thread again as it leaves the call, and from that stop it does look.
 */
static void resume_call(pid_t thread)
{
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
    resume(thread, 0);
}

static int refuse(struct tracer *tracer, pid_t thread, struct traced_call *call,
                  struct sandbox_event *out)
{
    if (syscall_is_foreign(call->number)) {
        denials_count(tracer->denial_counts, SYSCALL_FOREIGN_NAME);
        kill(thread, SIGSYS);
        return traced_call_fail(thread, call, ENOSYS);
    }
    int errno_value =
        denials_judge(tracer->plan, tracer->denial_counts, call->number, call->arguments, out);
    return traced_call_fail(thread, call, errno_value);
}

/* If the thread went on as it is, the call would run. */
static void answer_call(struct tracer *tracer, pid_t thread, struct sandbox_event *out)
{
    struct traced_call call;
    if (traced_call_read(thread, &call) < 0 ||
        (!tracer_repair(tracer, thread, call) && refuse(tracer, thread, &call, out) < 0))
        kill(thread, SIGKILL);
    else if (out->kind != EVENT_SYSCALL)
        resume_call(thread);
}

void tracer_count_processes(struct tracer *tracer)
{
    char text[24] = "";
    if (pread(tracer->pids_current, text, sizeof text - 1, 0) > 0)
        tracer->process_peak = MAX(tracer->process_peak, strtoll(text, NULL, 10) - 1);
}

static void note_sighting(struct tracer *tracer, pid_t thread)
{
    struct traced_call call;
    LIST_EACH (sighting, tracer->sightings) {
        if (sighting->process.pid != thread || !sighting->is_awaited)
            continue;
        sighting->is_awaited = false;
        if (traced_call_read(thread, &call) == 0) {
            sighting->syscall = call.number;
            sighting->first_argument = call.arguments[0];
        }
    }
}

/* Unlike one that the task opened itself. */
static bool is_session_of_our_terminal(const struct tracer *tracer, pid_t session)
{
    struct process_info leader;
    return session == getpid() || (tracer->executor && procfs_read_process(session, &leader) == 0 &&
                                   leader.parent == tracer->executor);
}

/*
 * The agent and the executor raise the signals for the keys of their terminals, and pass such a key
 * on only in raw mode. Some releases, such as 20240729, then raise the signal all the same.
 */
static bool is_for_a_raw_key(const struct tracer *tracer, pid_t thread, int signal)
{
    siginfo_t info;
    return (signal == SIGINT || signal == SIGQUIT || signal == SIGTSTP) &&
           ptrace(PTRACE_GETSIGINFO, thread, NULL, &info) == 0 && info.si_code == SI_KERNEL &&
           is_session_of_our_terminal(tracer, getsid(thread));
}

void tracer_handle_stop(struct tracer *tracer, pid_t thread, int status, struct sandbox_event *out)
{
    note_sighting(tracer, thread);
    switch (status >> 16) {
    case 0:
        resume(thread, is_for_a_raw_key(tracer, thread, WSTOPSIG(status)) ? 0 : WSTOPSIG(status));
        break;
    case PTRACE_EVENT_SECCOMP:
        answer_call(tracer, thread, out);
        break;
    case PTRACE_EVENT_STOP:
        if (WSTOPSIG(status) == SIGTRAP) {
            resume(thread, 0);
        } else {
            ptrace(PTRACE_LISTEN, thread, NULL, NULL);
            out->kind = EVENT_STOPPED;
        }
        break;
    default:
        tracer_count_processes(tracer);
        resume_call(thread);
    }
}
