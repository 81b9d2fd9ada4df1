/*
 * Usage: fill_log STATE RECORDS TASKS
 * Logs one real task's records, a JSON array, again under new ids: in two commits, as a task does.
 * Tenant `small` gets one task in 1,000, and `large` about one in 10.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/store/log.h"

static long tasks_left;

/* These replace the C library's. Only the last task is synced, so a million records take a minute.
 */
int fsync(int fd)
{
    return tasks_left > 1 ? 0 : (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return tasks_left > 1 ? 0 : (int)syscall(SYS_fdatasync, fildes);
}

static int log_task(struct audit_log *log, const json_t *records, struct error *err)
{
    char id[19] = "t-";
    random_hex(id + 2, sizeof id - 2);
    const char *tenant = tasks_left % 1000 == 0 ? "small"
                         : tasks_left % 10 == 0 ? "large"
                                                : "default";
    AUTO_JSON *batch = json_array();
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        json_object_set_new(record, "task", json_string(id));
        json_object_set_new(record, "tenant", json_string(tenant));
        json_array_append(batch, record);
        if (record_state(record) != STATE_RUNNING && record_state(record) != STATE_DESTROYED)
            continue;
        struct audit_position position;
        if (audit_log_commit(log, &(struct audit_commit){batch}, &position, err) < 0)
            return -1;
        buffer_free(&position.checkpoint);
        json_array_clear(batch);
    }
    return 0;
}

int main(int argc, char **argv)
{
    AUTO_JSON *records = argc == 4 ? json_load_file(argv[2], 0, NULL) : NULL;
    struct audit_log *log = NULL;
    struct error err = {.message = "usage: fill_log STATE RECORDS TASKS"};
    int result = records ? audit_log_open(argv[1], &log, &err) : -1;
    for (tasks_left = records ? strtol(argv[3], NULL, 10) : 0; tasks_left > 0 && result == 0;
         tasks_left--)
        result = log_task(log, records, &err);
    audit_log_close(log);
    if (result < 0)
        fprintf(stderr, "fill_log: %s\n", err.message);
    return result < 0;
}
