/* The service's frontend, with one tenant and no server process, so that nothing ever runs. */
#pragma once

#include "tests/fuzz/fuzz.h"

void prepare_frontend(void);
/* The input is what a client sends on one connection. */
part call_frontend;
