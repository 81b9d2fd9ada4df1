/* The service's frontend, with one tenant and no server process, so that nothing ever runs. */
#pragma once

#include "tests/fuzz/fuzz.h"

void prepare_frontend(void);
/* The input is what a client sends on one connection. */
part call_frontend;

int connect_to_frontend(void);
/* Until it has no more to send. */
void run_frontend(int client, struct buffer *replies);
/* Closes the connection, and requires that its quotas are released. */
void leave_frontend(int client);
