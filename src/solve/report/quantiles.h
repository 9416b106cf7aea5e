#pragma once

#include <stdint.h>

// How many standard errors to either side hold that share of the normal distribution, or of Student's.
double normal_reach(double level);
double student_reach(double level, int64_t dof);
// How many standard deviations a chi-square lies above what its degrees of freedom lead one to expect.
double chi_square_surprise(double chi_square, int64_t dof);
