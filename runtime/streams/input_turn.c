/*
 * The reading end of a pipe can take only shared locks, and flock(2) would not tell apart runs that
 * inherited one descriptor. So a run takes a shared lock, and has the turn if no other has one.
 */
#include "runtime/streams/input_turn.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    HOLDER_BYTE,
    WAITER_BYTE
};

static void lock_byte(short type, off_t offset)
{
    fcntl(STDIN_FILENO, F_SETLK, &(struct flock){.l_type = type, .l_start = offset, .l_len = 1});
}

static bool is_locked_by_another(off_t offset)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    return fcntl(STDIN_FILENO, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool input_turn_take(void)
{
    lock_byte(F_RDLCK, HOLDER_BYTE);
    bool is_ours = !is_locked_by_another(HOLDER_BYTE);
    lock_byte(is_ours ? F_UNLCK : F_RDLCK, WAITER_BYTE);
    if (!is_ours)
        input_turn_release();
    return is_ours;
}

void input_turn_release(void)
{
    lock_byte(F_UNLCK, HOLDER_BYTE);
}

bool input_turn_is_wanted(void)
{
    return is_locked_by_another(WAITER_BYTE);
}
