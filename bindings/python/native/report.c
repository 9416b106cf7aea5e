#include "native.h"

PyMethodDef report_methods[] = {{NULL, NULL, 0, NULL}};
