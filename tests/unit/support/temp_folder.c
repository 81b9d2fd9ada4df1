#include "tests/unit/support/temp_folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/fs/dir.h"
#include "base/fs/tree.h"

int temp_folder_enter(void **state)
{
    *state = must_strdup("/tmp/sealcell-unit-XXXXXX");
    return mkdtemp(*state) ? chdir(*state) : -1;
}

int temp_folder_leave(void **state)
{
    AUTO_FREE char *path = *state;
    return chdir("/") < 0 ? -1 : tree_remove(path, &(struct error){0});
}

void assert_folder_lists(const char *path, const char *expected)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer listed = {0};
    string_list names = {0};
    assert_int_equal(dir_list(&arena, AT_FDCWD, path, &names), 0);
    LIST_EACH (name, names)
        buffer_printf(&listed, "%s ", *name);
    assert_string_equal(buffer_text(&listed), expected);
}
