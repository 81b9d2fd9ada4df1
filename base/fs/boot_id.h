/* The kernel's name for this boot, which tells what a restart has outdated. */
#pragma once

#include "base/error.h"

#define BOOT_ID_SIZE 37

int boot_id_read(char out[BOOT_ID_SIZE], struct error *err);
