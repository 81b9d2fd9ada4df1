/* A client for QEMU's control protocol. It is used only before any task's code has run. */
#pragma once

#include "base/json.h"

struct qmp {
    int socket;
    uint64_t deadline_ms; /* past it, every call fails with ETIMEDOUT */
    struct buffer unread;
    json_t *events; /* those that nobody has waited for yet */
};

void qmp_close(struct qmp *qmp);

/* `arguments` is JSON text. `fd` goes with the command unless it is -1. */
int qmp_call(struct qmp *qmp, const char *command, const char *arguments, int fd,
             struct error *err);
/* Returns the data of the next `event`, which the caller owns, unless `failure` comes first. */
json_t *qmp_await(struct qmp *qmp, const char *event, const char *failure, struct error *err);
