/* The sockets that the service listens on. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/memory.h"

struct listeners {
    int local, tcp; /* -1 for none */
    const char *path;
    struct stat made;    /* so that only our own socket is removed */
    const char *address; /* with the port that the kernel chose */
};

#define LISTENERS_NONE ((struct listeners){.local = -1, .tcp = -1})

/* Replaces a socket that nobody answers on. */
int listeners_open_local(struct listeners *listeners, const char *path, mode_t mode,
                         struct error *err);
/* `text` is PORT or ADDRESS:PORT. */
int listeners_open_tcp(struct listeners *listeners, struct arena *arena, const char *text,
                       bool has_tls, struct error *err);
/* Checks the same arguments, and binds nothing. */
int listeners_check_tcp(struct arena *arena, const char *text, bool has_tls, struct error *err);
void listeners_close(struct listeners *listeners);
void listeners_remove(const struct listeners *listeners);
