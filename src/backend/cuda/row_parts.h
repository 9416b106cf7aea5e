// The kernel of rows that also adds up columns.
#pragma once

#include "backend/emit/module.h"

const char *write_row_parts(Emitter *emitter, Launch *launch);
