/* LLVM 22's liboffload interface, and the one later function that Ferry has. See
 * docs/liboffload.md. */
#ifndef FERRY_LIBOFFLOAD_H
#define FERRY_LIBOFFLOAD_H

#include <stdbool.h> /* LLVM's header uses bool without it. */

#if __has_include(<offload/OffloadAPI.h>)
#include <offload/OffloadAPI.h>
#else
#include <OffloadAPI.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Gets each host call before the built-in handlers do. `Port` is an rpc::Server::Port of LLVM's
 * libc. Returns RPC_UNHANDLED_OPCODE to pass the call on. */
typedef unsigned (*ol_platform_rpc_cb_t)(void *Port, unsigned NumLanes);

ol_result_t olPlatformRegisterRPCCallback(ol_platform_handle_t Platform, ol_platform_rpc_cb_t Callback);
ol_result_t olPlatformRegisterRPCCallbackWithCodeLoc(ol_platform_handle_t Platform, ol_platform_rpc_cb_t Callback,
                                                     ol_code_location_t *CodeLocation);

#ifdef __cplusplus
}
#endif
#endif
