/* The guest's sync process, and how it tells that its disk is idle. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/guest/protocol/sync_protocol.h"
#include "backends/microvm/agent/idle_disk.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "programs/agent/sync_proc.h"

/* Makes the folders on the way. */
static void put(int root, const char *path, const char *text)
{
    AUTO_ARENA struct arena arena = {0};
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        mkdirat(root, arena_printf(&arena, "%.*s", (int)(slash - path), path), 0700);
    AUTO_FD int file = openat(root, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(fd_write_all(file, text, strlen(text)), 0);
}

static void test_a_disk_is_not_idle_while_any_page_waits_to_be_written(void **state)
{
    (void)state;
    static const struct {
        const char *counters;
        int64_t count;
    } cases[] = {{"nr_mapped 9\nnr_dirty 0\nnr_writeback 0\n", 77},
                 {"nr_mapped 9\nnr_dirty 10\nnr_writeback 0\n", -1},
                 {"nr_mapped 9\nnr_dirty 0\nnr_writeback 1\nnr_writeback_temp 0\n", -1},
                 {"nr_mapped 9\n", -1}};
    AUTO_ARENA struct arena arena = {0};
    char path[] = "/tmp/sealcell-idle-XXXXXX";
    assert_non_null(mkdtemp(path));
    AUTO_FD int root = fd_open_dir(AT_FDCWD, path);
    struct stat status;
    assert_int_equal(fstat(root, &status), 0);
    put(root,
        arena_printf(&arena, "sys/dev/block/%u:%u/stat", major(status.st_dev),
                     minor(status.st_dev)),
        "  1  2  3  4  5  6  77  8\n");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char refreshed[8];
        put(root, "proc/sys/vm/stat_refresh", "");
        put(root, "proc/vmstat", cases[i].counters);
        assert_int_equal(idle_disk_write_count(root, root), cases[i].count);
        assert_true(file_read_small(root, "proc/sys/vm/stat_refresh", refreshed, 8) >= 0);
        assert_string_equal(refreshed, "1");
    }
    assert_int_equal(tree_remove(path, &(struct error){0}), 0);
}

static pid_t *forked; /* in shared memory */

static void note_child(void)
{
    *forked = getpid();
}

/* Lowering the score takes CAP_SYS_RESOURCE, which the agent has and a test may lack. */
static void test_the_sync_serves_only_once_the_oom_killer_would_spare_it(void **state)
{
    (void)state;
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int host = -1;
    int stream;
    struct error err;
    char score[16] = "";
    const struct sync_command command = {SYNC_END_OF_COPY_IN};
    forked = mmap(NULL, sizeof *forked, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(pthread_atfork(NULL, NULL, note_child), 0);
    assert_int_equal(fd_socket_pair(SOCK_STREAM, &host, &stream), 0);
    assert_int_equal(fd_write_all(host, &command, sizeof command), 0);
    AUTO_FD int news = sync_proc_start(&(struct plan){0}, stream, &err);
    int heard = sync_proc_hear(news, &err);
    assert_true(*forked > 0);
    file_read_small(AT_FDCWD, arena_printf(&arena, "/proc/%d/oom_score_adj", *forked), score,
                    sizeof score);
    kill(*forked, SIGKILL);
    waitpid(*forked, NULL, 0);
    if (heard < 0)
        assert_true(text_starts_with(err.message, "cannot shield the sync from the OOM killer"));
    else
        assert_int_equal(strtol(score, NULL, 10), -1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_disk_is_not_idle_while_any_page_waits_to_be_written),
        cmocka_unit_test(test_the_sync_serves_only_once_the_oom_killer_would_spare_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
