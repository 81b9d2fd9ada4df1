/*
 * If Ctrl-C kills the command, sealcell records the task and then dies of SIGINT too, so that a
 * calling script stops.
 */
#include "runtime/streams/signals.h"

#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

static const int ending[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static const int relayed[] = {SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH};
/* Blocked, these become errors of the call that would have raised them. */
static const int silenced[] = {SIGPIPE, SIGXFSZ, SIGTTIN, SIGTTOU};

static enum interrupt interrupt;

/* One that the caller ignores, as under nohup, stays ignored; `cancel` needs SIGTERM, though. */
static void add_signals(sigset_t *set, const int *signals, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct sigaction action;
        if (signals[i] == SIGTERM || sigaction(signals[i], NULL, &action) < 0 ||
            action.sa_handler != SIG_IGN)
            sigaddset(set, signals[i]);
    }
}

static sigset_t watched(bool widened)
{
    sigset_t set;
    sigemptyset(&set);
    add_signals(&set, ending, COUNT_OF(ending));
    add_signals(&set, relayed, widened ? COUNT_OF(relayed) : 0);
    return set;
}

int signals_open(struct error *err)
{
    sigset_t blocked = watched(true);
    sigset_t first = watched(false);
    add_signals(&blocked, silenced, COUNT_OF(silenced));
    int signals = -1;
    if (sigprocmask(SIG_BLOCK, &blocked, NULL) == 0)
        signals = signalfd(-1, &first, SFD_CLOEXEC | SFD_NONBLOCK);
    return signals < 0 ? error_errno(err, "cannot watch for signals") : signals;
}

void signals_widen(int signals)
{
    sigset_t set = watched(true);
    signalfd(signals, &set, 0);
}

void signals_narrow(int signals)
{
    sigset_t set = watched(false);
    signalfd(signals, &set, 0);
}

void signals_narrow_to_keyboard(int signals)
{
    static const int typed[] = {SIGINT, SIGQUIT};
    sigset_t set;
    sigemptyset(&set);
    add_signals(&set, typed, COUNT_OF(typed));
    signalfd(signals, &set, 0);
}

int signals_next(int signals)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) != sizeof info)
        return 0;
    if (info.ssi_signo == SIGINT && info.ssi_code == SI_KERNEL)
        signals_note_interrupt(INTERRUPT_AS_SIGNAL);
    return (int)info.ssi_signo;
}

void signals_note_interrupt(enum interrupt how)
{
    interrupt = how;
}

void signals_pass_on_interrupt(void)
{
    if (interrupt == INTERRUPT_NONE)
        return;
    fflush(NULL);
    /* The terminal would have signalled its whole foreground job, had it not been raw. */
    bool is_for_job = interrupt == INTERRUPT_AS_KEY && tcgetpgrp(STDIN_FILENO) == getpgrp();
    kill(is_for_job ? 0 : getpid(), SIGINT);
}

/* SIGTSTP rather than SIGSTOP: the kernel drops it where no shell could continue us. */
void signals_suspend_self(void)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

void signals_close(int *signals)
{
    if (*signals < 0)
        return;
    while (signals_next(*signals) != 0)
        continue;
    fd_close(signals);
    sigset_t set = watched(false);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}
