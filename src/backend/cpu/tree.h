#pragma once

#include "backend/emit/module.h"

const char *write_cpu_tree(Emitter *emitter, Launch *launch);
const char *write_cpu_nearest(Emitter *emitter, Launch *launch);
