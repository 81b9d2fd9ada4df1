/* A state folder for each test of the audit log, and tasks to record in it. */
#pragma once

#include <sys/types.h>

#include "audit/store/log.h"
#include "base/memory.h"

#define STARTED "created preparing running"
#define ENDED "collecting destroying destroyed"
#define SNAPSHOT "{\"name\":\"test\"}"

#define IN_STATE_DIR(test) cmocka_unit_test_setup_teardown(test, make_state_dir, remove_state_dir)

extern struct arena arena; /* freed after each test */
extern const char *state_dir;
extern struct error err;

int make_state_dir(void **state);
int remove_state_dir(void **state);
const char *in_state(const char *name);
off_t size_of(const char *name);

/* A record for each of the states, which spaces separate. */
json_t *transitions(const char *task, const char *states);
int commit_to(struct audit_log *log, json_t *owned);
/* These two open the log, and close it again. */
int commit_alone(json_t *owned);
int record_task(const char *task);

/* Fails the test unless the log is sound. */
uint64_t verified_records(void);
void assert_exits_cleanly(pid_t child);
