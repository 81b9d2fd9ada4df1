/*
 * sealcell-bpf MARK TCP_PORT UDP_PORT: attaches the programs to the cgroup that is its stdin. They
 * last as long as that cgroup. A failure is described on stdout.
 *
 * It runs as root, and has no hostile input.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/bpf/programs.h"

static int attach(const struct hook *hook, const struct listener_ports *egress_listeners)
{
    struct program program = {0};
    COPY(&program, CONTEXT, BPF_REG_1);
    hook->write(&program, egress_listeners);

    char name[BPF_OBJ_NAME_LEN];
    snprintf(name, sizeof name, "sealcell_%s", hook->name);
    struct bpf_prog_load_opts options = {.sz = sizeof options,
                                         .expected_attach_type = hook->attach};
    AUTO_FD int loaded =
        bpf_prog_load(hook->type, name, "Apache-2.0", program.code, program.length, &options);
    return loaded < 0 ? -1 : bpf_prog_attach(loaded, STDIN_FILENO, hook->attach, BPF_F_ALLOW_MULTI);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        puts("sealcell-bpf is started by sealcell, not by hand");
        return EXIT_FAILURE;
    }
    const struct listener_ports egress_listeners = {(uint32_t)strtoul(argv[1], NULL, 10),
                                                    (uint16_t)strtoul(argv[2], NULL, 10),
                                                    (uint16_t)strtoul(argv[3], NULL, 10)};
    for (size_t i = 0; i < hook_count; i++) {
        if (attach(&hooks[i], &egress_listeners) < 0) {
            printf("cannot load the cgroup BPF program '%s': %s", hooks[i].name, strerror(errno));
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
