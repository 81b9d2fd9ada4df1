#pragma once

#include "programs/sealcell/cli/command.h"

extern const struct command image_build_command;
