// CUDA source for the kernels of a schedule.
#pragma once

#include "backend/emit/module.h"

Module generate_cuda_module(const Schedule *schedule);
