/*
 * Runs a cell on stdin, a socket, so that tests can speak messages: BACKEND REQUEST [POLICY
 * TEXT]...
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/compile.h"
#include "runtime/cell/cell.h"

static void print_result(const struct task *task, void *context)
{
    task_print_result(task, context);
}

int main(int argc, char **argv)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct request request;
    struct error err;
    string_list with = {0};
    if (argc < 3)
        return EXIT_FAILURE;
    for (int i = 3; i < argc; i++)
        LIST_PUSH(&arena, with, argv[i]);
    const struct policy *policy = policy_load(&arena, "low", &with, &diags);
    if (!policy)
        error_from_diagnostics(&err, ERROR_INVALID_POLICY, &diags);
    else if (request_parse_cell(&arena, "request", argv[2], strlen(argv[2]), &request, &err) == 0)
        return cell_run(STDIN_FILENO, &arena, policy, argv[1], &request, print_result, stdout) < 0;
    ipc_msg_send_refusal(STDIN_FILENO, &err);
    return EXIT_FAILURE;
}
