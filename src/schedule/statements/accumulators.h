// How additions keep their digits where their number has no bound.
#pragma once

#include "schedule/scheduler.h"

Statements widen_accumulators(Scheduler *scheduler, Statements statements);
