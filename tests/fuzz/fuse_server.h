/* The FUSE server, on a folder of its own. */
#pragma once

#include "tests/fuzz/fuzz.h"

/* Confines the process, so call it last. */
void prepare_fuse_server(void);
/* The input is FUSE requests in short: a byte each for opcode, node and length, then the rest. */
part use_fuse_server;
