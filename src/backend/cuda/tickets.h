// The kernel that gives each row its place among those with the same key.
#pragma once

#include "backend/emit/module.h"

const char *write_tickets(Emitter *emitter, Launch *launch);
