#include "runtime/streams/line_settings.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

enum {
    CODE_BITS = 30, /* the flags, then VMIN and VTIME */
    MUTEX_BYTE = 0,
    MUTEX_TRIES = 200 /* a millisecond apart; its holder may have been stopped */
};

enum flag_word {
    INPUT_FLAGS,
    OUTPUT_FLAGS,
    LOCAL_FLAGS
};

static const struct {
    enum flag_word word;
    tcflag_t bit;
} flags[] = {
    {INPUT_FLAGS, IGNBRK}, {INPUT_FLAGS, BRKINT}, {INPUT_FLAGS, PARMRK}, {INPUT_FLAGS, ISTRIP},
    {INPUT_FLAGS, INLCR},  {INPUT_FLAGS, IGNCR},  {INPUT_FLAGS, ICRNL},  {INPUT_FLAGS, IXON},
    {OUTPUT_FLAGS, OPOST}, {LOCAL_FLAGS, ECHO},   {LOCAL_FLAGS, ECHONL}, {LOCAL_FLAGS, ICANON},
    {LOCAL_FLAGS, ISIG},   {LOCAL_FLAGS, IEXTEN},
};

static uint32_t encode(const struct termios *modes)
{
    const tcflag_t words[] = {modes->c_iflag, modes->c_oflag, modes->c_lflag};
    uint32_t code = (uint32_t)(modes->c_cc[VMIN] << 8 | modes->c_cc[VTIME]);
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        code |= (uint32_t)((words[flags[i].word] & flags[i].bit) != 0) << (16 + i);
    return code;
}

static void decode(uint32_t code, struct termios *modes)
{
    tcflag_t *words[] = {&modes->c_iflag, &modes->c_oflag, &modes->c_lflag};
    modes->c_cc[VMIN] = (cc_t)(code >> 8);
    modes->c_cc[VTIME] = (cc_t)code;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        tcflag_t *word = words[flags[i].word];
        *word = code >> (16 + i) & 1 ? *word | flags[i].bit : *word & ~flags[i].bit;
    }
}

bool line_settings_differ(const struct termios *one, const struct termios *other)
{
    return encode(one) != encode(other);
}

/* Each terminal has its own range of offsets, since /dev/tty is one file for all of them. */
static off_t first_offset(void)
{
    unsigned device = 0;
    ioctl(STDIN_FILENO, TIOCGDEV, &device);
    return ((off_t)device + 1) << CODE_BITS;
}

static int lock_byte(short type, off_t offset)
{
    return fcntl(STDIN_FILENO, F_SETLK,
                 &(struct flock){.l_type = type, .l_start = offset, .l_len = 1});
}

static void lock_mutex(void)
{
    for (int i = 0; i < MUTEX_TRIES && lock_byte(F_WRLCK, MUTEX_BYTE) < 0 && errno == EAGAIN; i++)
        poll(NULL, 0, 1);
}

/* If another run has changed the settings, puts the earlier ones in `modes`. */
static bool find_other_run(struct termios *modes)
{
    off_t first = first_offset();
    struct flock lock = {.l_type = F_WRLCK, .l_start = first, .l_len = (off_t)1 << CODE_BITS};
    if (fcntl(STDIN_FILENO, F_GETLK, &lock) < 0 || lock.l_type != F_RDLCK || lock.l_len != 1)
        return false;
    decode((uint32_t)(lock.l_start - first), modes);
    return true;
}

static int read_original(struct termios *out)
{
    if (tcgetattr(STDIN_FILENO, out) < 0)
        return -1;
    find_other_run(out);
    return 0;
}

int line_settings_original(struct termios *out)
{
    if (!isatty(STDIN_FILENO))
        return -1;
    lock_mutex();
    int result = read_original(out);
    lock_byte(F_UNLCK, MUTEX_BYTE);
    return result;
}

static void restore_if_last(const struct termios *original)
{
    lock_mutex();
    lock_byte(F_UNLCK, first_offset() + encode(original));
    if (!find_other_run(&(struct termios){0}))
        tcsetattr(STDIN_FILENO, TCSANOW, original);
    lock_byte(F_UNLCK, MUTEX_BYTE);
}

/* In a session of its own it survives a signal to our job, and job control does not stop it. */
static _Noreturn void restore_after_parent(const struct line_settings *settings, int lifeline)
{
    struct termios now;
    char byte;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "sealcell-tty");
    /* A shell that has set the terminal up for its prompt by then is left alone. */
    if (dup2(lifeline, STDOUT_FILENO) >= 0 && close_range(STDERR_FILENO, ~0U, 0) == 0 &&
        read(STDOUT_FILENO, &byte, 1) == 0 && tcgetattr(STDIN_FILENO, &now) == 0 &&
        !line_settings_differ(&now, &settings->applied))
        restore_if_last(&settings->original);
    _exit(0);
}

static void stop_restorer(struct line_settings *settings)
{
    if (settings->restorer <= 0)
        return;
    kill(settings->restorer, SIGKILL);
    waitpid(settings->restorer, NULL, 0);
    close(settings->lifeline);
    settings->restorer = 0;
}

static void start_restorer(struct line_settings *settings)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    settings->restorer = fork();
    if (settings->restorer == 0)
        restore_after_parent(settings, ends[0]);
    close(ends[0]);
    settings->lifeline = ends[1];
    if (settings->restorer < 0)
        close(ends[1]);
}

void line_settings_change(struct line_settings *settings, const struct termios *wanted)
{
    bool is_same = settings->are_changed && !line_settings_differ(wanted, &settings->applied);
    lock_mutex();
    if (settings->are_changed || read_original(&settings->original) == 0) {
        settings->are_changed = true;
        lock_byte(F_RDLCK, first_offset() + encode(&settings->original));
        settings->applied = settings->original;
        decode(encode(wanted), &settings->applied);
        if (!is_same) {
            stop_restorer(settings);
            start_restorer(settings);
        }
        tcsetattr(STDIN_FILENO, TCSANOW, &settings->applied);
    }
    lock_byte(F_UNLCK, MUTEX_BYTE);
}

void line_settings_restore(struct line_settings *settings)
{
    if (settings->are_changed)
        restore_if_last(&settings->original);
    settings->are_changed = false;
    stop_restorer(settings);
}
