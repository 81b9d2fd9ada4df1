/* Finding the sockets that are bound in the caller's network namespace. */
#pragma once

#include "compiler/plan/plan.h"

typedef bool path_test(const struct plan *plan, const char *path);

/* The paths of those that pass the test, with links resolved. */
string_list unix_socket_paths(const struct plan *plan, path_test *is_wanted);
