/* What a cell's supervisor may be asked. */
#include "base/text.h"
#include "runtime/cell/call.h"

#define CALL_KINDS(X)                                                                              \
    X(extend_call)                                                                                 \
    X(port_call)                                                                                   \
    X(exec_call)                                                                                   \
    X(exec_status_call)                                                                            \
    X(exec_list_call)                                                                              \
    X(exec_running_call)                                                                           \
    X(exec_events_call)                                                                            \
    X(exec_output_call)                                                                            \
    X(exec_input_call)                                                                             \
    X(exec_signal_call)                                                                            \
    X(exec_resize_call)                                                                            \
    X(read_call)                                                                                   \
    X(write_call)                                                                                  \
    X(stat_call)                                                                                   \
    X(pack_call)                                                                                   \
    X(unpack_call)                                                                                 \
    X(mkdir_call)                                                                                  \
    X(move_call)                                                                                   \
    X(delete_call)                                                                                 \
    X(watch_call)                                                                                  \
    X(watch_open_call)                                                                             \
    X(watch_poll_call)                                                                             \
    X(watch_close_call)                                                                            \
    X(list_call)                                                                                   \
    X(pause_call)                                                                                  \
    X(fork_call)                                                                                   \
    X(checkpoint_call)

#define DECLARE(kind) extern const struct call_kind kind;
#define ROW(kind) &(kind),

CALL_KINDS(DECLARE)

const struct call_kind *call_kind_find(const char *name)
{
    static const struct call_kind *const kinds[] = {CALL_KINDS(ROW) NULL};
    for (const struct call_kind *const *kind = kinds; *kind; kind++)
        if (text_equal((*kind)->name, name))
            return *kind;
    return NULL;
}
