/* Dunlin's MPI 5.0 interface, for programs that link @SONAME@. */

@OTHERS@#ifndef DUNLIN_MPI_H
#define DUNLIN_MPI_H

#include <stddef.h>
#include <stdint.h>

#define DUNLIN_VERSION "@VERSION@"

#ifdef __cplusplus
extern "C" {
#endif

@TYPES@

typedef int MPI_T_cb_safety;
typedef int MPI_T_source_order;
typedef struct MPI_ABI_T_enum *MPI_T_enum;
typedef struct MPI_ABI_T_cvar_handle *MPI_T_cvar_handle;
typedef struct MPI_ABI_T_pvar_handle *MPI_T_pvar_handle;
typedef struct MPI_ABI_T_pvar_session *MPI_T_pvar_session;
typedef struct MPI_ABI_T_event_registration *MPI_T_event_registration;
typedef struct MPI_ABI_T_event_instance *MPI_T_event_instance;

@CALLBACKS@

/* Names of earlier versions of the standard. */
typedef MPI_Comm_errhandler_function MPI_Handler_function;
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;

@CONSTANTS@

@CALLS@

#ifdef __cplusplus
}
#endif
@EXTENSIONS@
#endif
