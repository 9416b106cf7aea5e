#include "native.h"

PyMethodDef xla_methods[] = {{NULL, NULL, 0, NULL}};
