#include "scenario.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

_Thread_local sealcell_error last_error;

/* To a file, since a scenario may have closed stderr. */
void give_up(const char *file, int line, const char *condition)
{
    dprintf(open("failure", O_WRONLY | O_CREAT | O_APPEND, 0600), "%s:%d: %s (last error %s: %s)\n",
            file, line, condition, last_error.code, last_error.message);
    _exit(EXIT_FAILURE);
}

bool same(const char *left, const char *right)
{
    return left && right && strcmp(left, right) == 0;
}

int count_descriptors(void)
{
    DIR *dir = opendir("/proc/self/fd");
    int count = 0;
    CHECK(dir);
    while (readdir(dir))
        count++;
    closedir(dir);
    return count;
}

bool has_no_children(void)
{
    return waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD;
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void echo_through(const sealcell_policy *policy, const char *word)
{
    sealcell_result *result = sealcell_run(policy, WORDS("echo", "-n", word), NULL, &last_error);
    CHECK(sealcell_result_succeeded(result) && same(sealcell_result_stdout(result, NULL), word));
    sealcell_result_free(result);
}

sealcell_task *start_sleeper(const char *task_id)
{
    char option[80];
    snprintf(option, sizeof option, "task-id=%s", task_id);
    sealcell_task *task = sealcell_start(NULL, WORDS("sleep", "20"), WORDS(option), &last_error);
    CHECK(task);
    /* The log first hears of a task just before its command starts. */
    for (int tries = 0; tries < 1000; tries++, usleep(10000)) {
        sealcell_result *receipt = sealcell_receipt(task_id, NULL, &last_error);
        bool is_known = receipt;
        sealcell_result_free(receipt);
        if (is_known)
            return task;
    }
    give_up(__FILE__, __LINE__, "the task never started");
}

void expect_end(sealcell_task *task, const char *reason)
{
    CHECK(task);
    sealcell_result *result = sealcell_task_wait(task, &last_error);
    sealcell_task_free(task);
    CHECK(same(sealcell_result_text(result, "reason"), reason));
    CHECK(same(sealcell_result_text(result, "state"), "destroyed"));
    sealcell_result_free(result);
}

int main(int argc, char **argv)
{
    int descriptors = count_descriptors();
    const struct scenario *scenario = scenarios;
    while (scenario->name && !(argc == 2 && same(scenario->name, argv[1])))
        scenario++;
    CHECK(scenario->name);
    scenario->play();
    CHECK(count_descriptors() == descriptors && has_no_children());
    return 0;
}
