#include "native.h"

PyMethodDef each_methods[] = {{NULL, NULL, 0, NULL}};
