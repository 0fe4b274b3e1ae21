/* The control socket's file: claimed without ever taking it from a daemon that is running. */
#pragma once

#include "daemon/config.h"

/* Returns a bound, listening socket that the control group may connect to, or -1. */
int control_file_claim(const struct config *config, struct fault *fault);
