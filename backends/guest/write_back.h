/* The supervisor's part in getting a task's files out of its guest. It defines guest_write_back. */
#pragma once

#include "backends/backend.h"

/* Lets the jail outlive the supervisor, for as long as the last sync may take. */
int guest_allow_wind_down(struct sandbox *sandbox, struct error *err);
/* For a started task with kept folders, once its guest has reported or has had its time to. */
void guest_await_last_sync(struct sandbox *sandbox, struct lost_changes *out);
