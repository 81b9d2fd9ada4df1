#include "programs/agent/inbound.h"

#include <errno.h>

/* `fd` is -1 if connecting failed with errno. */
static void answer(struct mux *mux, uint32_t request, int fd)
{
    char words[2 * sizeof(uint32_t)];
    frame_write_word(request, words);
    frame_write_word(fd < 0 ? (uint32_t)errno : 0, words + sizeof(uint32_t));
    mux_send(mux, &(struct mux_frame){FRAME_CONNECTED, mux->next_connection, words, sizeof words});
    if (fd >= 0)
        mux_add_connection(mux, fd);
}

void inbound_dial(struct inbound_dials *dials, int channel, struct mux *mux,
                  const struct mux_frame *connect)
{
    const struct loopback_target target = {frame_word(connect, 0), (uint16_t)frame_word(connect, 1),
                                           frame_word(connect, 2) != 0};
    struct loopback_dial dial;
    errno = EAGAIN;
    if (dials->count == MAX_PENDING_CONNECTS ||
        (channel < 0 ? loopback_dial_start_here(&dial, target)
                     : loopback_dial_start(&dial, channel, target)) < 0)
        answer(mux, connect->number, -1);
    else
        dials->items[dials->count++] = (struct inbound_dial){dial, connect->number};
}

size_t inbound_want(const struct inbound_dials *dials, struct pollfd *entries)
{
    for (size_t i = 0; i < dials->count; i++)
        entries[i] = loopback_dial_wants(&dials->items[i].dial);
    return dials->count;
}

void inbound_advance(struct inbound_dials *dials, const struct pollfd *entries, struct mux *mux)
{
    size_t kept = 0;
    for (size_t i = 0; i < dials->count; i++) {
        struct inbound_dial *each = &dials->items[i];
        errno = EINPROGRESS;
        int fd = entries[i].revents ? loopback_dial_advance(&each->dial) : -1;
        if (fd < 0 && errno == EINPROGRESS)
            dials->items[kept++] = *each;
        else
            answer(mux, each->request, fd);
    }
    dials->count = kept;
}
