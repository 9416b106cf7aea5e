#include "native.h"

PyMethodDef arrow_methods[] = {{NULL, NULL, 0, NULL}};
