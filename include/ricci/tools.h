/* Where the library looks for the tools that it opens at run time. */
#ifndef RICCI_TOOLS_H
#define RICCI_TOOLS_H

#include "ricci.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Adds a folder to search for the C compiler, NVRTC, cuBLAS and cuSOLVER, if the system lacks them. It is a
 * folder of Python packages, or one that has libraries in `lib`. The path must be absolute. */
RICCI_API ricci_status ricci_search_folder(const char *folder, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
