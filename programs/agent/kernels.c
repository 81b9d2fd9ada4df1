#include "base/text.h"
#include "programs/agent/agent.h"

static const struct guest_kernel *const kernels[] = {
    &linux_kernel,
    &gvisor_kernel,
    NULL,
};

const struct guest_kernel *kernel_find(const char *name)
{
    const struct guest_kernel *const *kernel = kernels;
    while (*kernel && !text_equal((*kernel)->name, name))
        kernel++;
    return *kernel;
}
