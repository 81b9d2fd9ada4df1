/* The sockets that are bound to a path in the caller's network namespace, with links resolved. */
#pragma once

#include "base/memory.h"

string_list unix_socket_paths(struct arena *arena);
