/* Syncs the folder "from" to the folder "to", both in a test's own current folder. */
#pragma once

#include <sys/stat.h>

#include "backends/microvm/sync/sync.h"
#include "base/memory.h"
#include "tests/unit/support/temp_folder.h"

struct sync_rig {
    struct arena arena;
    int from, to;
    int stream; /* a file in memory, which holds the last sync */
    struct sync_sender *sender;
    struct sync_filter filter;
    struct sync_receive_options options;
    struct sync_totals sent;
    struct error err;
    string_list mounts;
};

extern struct sync_rig rig;

int rig_enter(void **state);
int rig_leave(void **state);
#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_enter, rig_leave)
#define OK(call) assert_return_code(call, errno)

/* The rig starts with a sender that may unlock. This replaces it with one for a tree in use. */
void use_live_sender(void);
/* These run without capabilities, so that modes bind root too. */
int try_to_send_changes(void);
void send_changes(void);
enum sync_result receive_changes(void);
/* Sends, receives, and requires that both trees are then the same. */
void sync_and_compare(void);

/* A line for each entry: its path, mode, time, content, and the first of its hard links. */
const char *describe_tree(const char *path);
void write_file(const char *path, const char *text);
/* `size` times the byte `fill`. */
void write_filled(const char *path, char fill, size_t size);
const char *read_file(const char *path);
/* Until changes get a later time than all those made so far. */
void wait_for_next_tick(void);

/* These last for the test, in this process alone. It skips without root or user namespaces. */
void mount_tmpfs(const char *path, const char *options);
void mount_overlay(const char *path, const char *options);
void mount_bind(const char *source, const char *path);
