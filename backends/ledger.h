/*
 * A task's ledger: a file of JSON lines that names each resource before it is created. Its owner
 * holds a lock on it, so a ledger without a lock belongs to a task that needs recovery, unless it
 * is a copy: see backend_check_orphaned.
 *
 * The lock is a POSIX one, which children do not inherit, and which is lost when its holder closes
 * any descriptor of the file: never open a ledger that this process owns.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/json.h"
#include "base/lifecycle.h"

/* Version 1 lacks the "supervisor" entry, and the leases of published ports. */
#define LEDGER_VERSION 2

struct ledger {
    int dir; /* borrowed */
    int fd;
    char name[NAME_MAX + 1];
    json_t *header;    /* the last one written; NULL if none reached the disk */
    json_t *resources; /* an array of the backend's {kind, name, ...} and the runtime's {lease,
                          name, ...} */
    enum task_state state;
    bool was_made_here; /* by this process, as were its resources */
    bool quarantined;   /* and the log says so: only `recover` tries again */
    bool keeps_files;   /* they are saved nowhere else, so `destroy` leaves them; not stored */
    bool emptied;       /* the keeper saw the last process end */
};

#define LEDGER_NONE ((struct ledger){.fd = -1})
#define AUTO_LEDGER __attribute__((cleanup(ledger_close)))
void ledger_close(struct ledger *ledger);

/* Makes and locks a ledger. If the name is taken, err->errnum is EEXIST. */
int ledger_create(int dir, const char *name, struct ledger *out, struct error *err);
/* Opens a ledger without locking or reading it. If there is none, err->errnum is ENOENT. */
int ledger_open(int dir, const char *name, struct ledger *out, struct error *err);
/* True if this process now owns the ledger. Without `wait`, false while another does. */
bool ledger_claim(struct ledger *ledger, bool wait);
/* Whether another process owns it. False also if that cannot be told. */
bool ledger_is_owned(int dir, const char *name);
/* The creator's pid, 0 if it is outside this pid namespace, or -1 if it has let go. */
pid_t ledger_supervisor(const struct ledger *ledger);
int ledger_read(struct ledger *ledger, struct error *err);
/* Renames it, and keeps its lock. If the name is taken, err->errnum is EEXIST. */
int ledger_move(struct ledger *ledger, int dir, const char *name, struct error *err);
int ledger_remove(struct ledger *ledger, struct error *err);

/* These two take the reference to their JSON. */
int ledger_set_header(struct ledger *ledger, json_t *header, struct error *err);
int ledger_add(struct ledger *ledger, json_t *resource, struct error *err);
/* Only `ps` reads the state, so a failure to write it does not matter. */
void ledger_show_state(struct ledger *ledger, enum task_state state);
void ledger_mark_quarantined(struct ledger *ledger);
/* Safe between clone and exec. */
int ledger_mark_emptied(int fd);
