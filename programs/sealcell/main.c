/*
 * sealcell: the commands, a task's supervisor and its init, and the service's server and workers.
 * It has its caller's privilege, often root's, and holds the signing key. Its hostile input is
 * requests, what a task leaves, what the helpers send, and evidence to verify.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "programs/sealcell/cli/commands.h"
#include "runtime/state/outcome.h"
#include "runtime/streams/signals.h"

static const struct command *const commands[] = {
    &agent_command,
    &run_command,
    &ps_command,
    &cancel_command,
    &recover_command,
    &serve_command,
    &token_command,
    &mcp_command,
    &replay_command,
    &recording_command,
    &workspace_command,
    &project_command,
    &image_command,
    &guest_command,
    &policy_command,
    &audit_command,
    &job_command,
    &doctor_command,
    NULL,
};

static const struct command sealcell = {
    .name = "sealcell",
    .summary = "Run an untrusted command under a policy, destroy it, and sign the record",
    .details = "'sealcell COMMAND --help' describes a command; 'sealcell --version' prints the "
               "version.",
    .example = "sealcell run --input ./project -- make test",
    .subcommands = commands,
};

/* Otherwise a file opened later, such as the log, could become the task's stdout. */
static int occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return -1;
    return 0;
}

int main(int argc, char **argv)
{
    if (occupy_standard_descriptors() < 0)
        return EXIT_CANNOT_TELL;
    /* If the caller ignores it, our children would vanish before we could wait for them. */
    signal(SIGCHLD, SIG_DFL);
    json_set_alloc_funcs(must_alloc, free);
    if (argc == 2 && text_equal(argv[1], "--version"))
        return puts("sealcell " SEALCELL_VERSION) < 0 ? EXIT_CANNOT_TELL : EXIT_YES;
    int status = command_dispatch(&sealcell, argc, argv);
    /* Our own failures must not be hidden. */
    if (status != EXIT_REFUSED && status != EXIT_NOT_CLEAN)
        signals_pass_on_interrupt();
    return status;
}
