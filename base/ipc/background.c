#include "base/ipc/background.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/fs/fd.h"

enum {
    STACK_SIZE = 1024 * 1024
};

static void *run(void *context)
{
    const struct background *background = context;
    background->call(background->context);
    eventfd_write(background->done, 1);
    return NULL;
}

int background_start(struct background *out, void (*call)(void *context), void *context)
{
    *out = (struct background){.done = eventfd(0, EFD_CLOEXEC), .call = call, .context = context};
    if (out->done < 0)
        return -1;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int failure = pthread_create(&out->thread, &attributes, run, out);
    pthread_attr_destroy(&attributes);
    if (failure == 0)
        return 0;
    fd_close(&out->done);
    errno = failure;
    return -1;
}

void background_join(struct background *background)
{
    pthread_join(background->thread, NULL);
    fd_close(&background->done);
}

void background_cancel(struct background *background)
{
    pthread_cancel(background->thread);
    background_join(background);
}
