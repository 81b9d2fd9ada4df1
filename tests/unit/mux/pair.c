#include "tests/unit/mux/pair.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

static int count_message(void *owner, const struct mux_frame *frame, struct error *err)
{
    (void)frame, (void)err;
    ((struct pair *)owner)->messages++;
    return 0;
}

int set_up(void **state)
{
    struct pair *pair = *state = must_alloc(sizeof *pair);
    struct error err;
    int near, far;
    if (fd_socket_pair(SOCK_STREAM, &near, &far) < 0 || mux_open(&pair->near, near, &err) < 0 ||
        mux_open(&pair->far, far, &err) < 0)
        return -1;
    pair->near.on_frame = pair->far.on_frame = count_message;
    pair->near.owner = pair->far.owner = pair;
    pair->seed = 1;
    return 0;
}

/* A guest's disk is read with O_DIRECT, which not every kernel offers in memory. */
static int add_ring(struct mux *host, struct mux *guest)
{
    struct error err;
    AUTO_FD int file = memfd_create("ring", 0);
    if (fcntl(file, F_SETFL, O_DIRECT) < 0) {
        fd_close(&file);
        file = open("/var/tmp", O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    }
    if (ftruncate(file, RING_SIZE) < 0 || ring_open(&host->ring, RING_HOST, dup(file), &err) < 0)
        return -1;
    return ring_open(&guest->ring, RING_GUEST, fd_take(&file), &err);
}

static struct pair *new_pair(void **state)
{
    assert_int_equal(set_up(state), 0);
    return *state;
}

int set_up_to_guest(void **state)
{
    struct pair *pair = new_pair(state);
    return add_ring(&pair->near, &pair->far);
}

int set_up_to_host(void **state)
{
    struct pair *pair = new_pair(state);
    return add_ring(&pair->far, &pair->near);
}

int tear_down(void **state)
{
    struct pair *pair = *state;
    mux_close(&pair->near);
    mux_close(&pair->far);
    free(pair);
    return 0;
}

size_t below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

int turn(struct mux *mux, struct error *err)
{
    mux_flush(mux);
    return mux_wait(mux, NULL, 0, 0, err) < 0 ? -1 : mux_move(mux, err);
}

void turn_both(struct pair *pair, int times)
{
    struct error err;
    while (times-- > 0)
        if (turn(&pair->near, &err) < 0 || turn(&pair->far, &err) < 0)
            fail_msg("%s", err.message);
}
