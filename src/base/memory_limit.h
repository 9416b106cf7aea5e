// The system may grant memory that it does not have, and then kill the process that uses it.
#pragma once

#include <stdbool.h>

// The bytes of the machine, or of the container if that has fewer.
double memory_limit(bool with_swap);
