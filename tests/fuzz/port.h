/* The frontend's proxy to a cell's port, with the fuzzer as the cell. */
#pragma once

#include "tests/fuzz/fuzz.h"

void prepare_port(void); /* after prepare_frontend */
/* The input is what a client sends, then PORT_SEPARATOR, then what the server sends. */
part proxy_to_port;
/* The input is a request's path, a newline, and a URL that the server redirects it to. */
part resolve_location;
