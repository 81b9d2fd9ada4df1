#include "runtime/streams/terminal.h"

#include <unistd.h>

/* Job control does not apply to a terminal that is not our controlling one. */
static bool in_foreground(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

void terminal_detect(struct terminal *terminal)
{
    terminal->in_use = tcgetattr(STDIN_FILENO, &terminal->modes) == 0 &&
                       ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal->size) == 0 && in_foreground();
}

void terminal_take(struct terminal *terminal)
{
    if (!terminal->in_use || !in_foreground())
        return;
    struct termios raw = terminal->modes;
    cfmakeraw(&raw);
    terminal->is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

void terminal_restore(struct terminal *terminal)
{
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal->modes);
    terminal->is_raw = false;
}

void terminal_copy_size(struct terminal *terminal, int master)
{
    if (master >= 0 && ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal->size) == 0)
        ioctl(master, TIOCSWINSZ, &terminal->size);
}
