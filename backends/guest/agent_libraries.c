#include "backends/guest/agent_libraries.h"

#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/fs/path.h"

struct library_search {
    struct arena *arena;
    agent_library_list found;
};

static int add_library(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct library_search *search = context;
    char resolved[PATH_MAX];
    /* The program itself and the vDSO have no path here. */
    if (object->dlpi_name[0] != '/' || !realpath(object->dlpi_name, resolved))
        return 0;
    bool is_loader = object->dlpi_addr == getauxval(AT_BASE);
    LIST_PUSH(search->arena, search->found,
              {arena_strdup(search->arena, resolved),
               is_loader ? "ld.so" : path_basename(object->dlpi_name)});
    return 0;
}

agent_library_list agent_libraries(struct arena *arena)
{
    struct library_search search = {.arena = arena};
    dl_iterate_phdr(add_library, &search);
    return search.found;
}
