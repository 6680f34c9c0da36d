//! The `ol*` functions and their `WithCodeLoc` twins, with the parameter names of the header.

use std::ffi::{CStr, c_char};
use std::fmt::Write;

use ferry_abi::liboffload::{
    AllocType, CodeLocation, DeviceInfo, ErrorStruct, EventInfo, LaunchSize, MemInfo, PlatformInfo,
    QueueInfo, SymbolInfo, SymbolKind,
};
use ferry_host_rt::calls::Callback as RpcHandler;
use ferry_host_rt::output::print_line;

use super::arguments::{Callback, Handle, HostFunction, In, Out, Pointer, Text, Visitor};
use super::failure::Result;
use super::{answer, devices, memory, programs, queues, session};

/// Writes a call's parameters, with their results if it has succeeded.
type Parameters<'a> = &'a dyn Fn(&mut String, bool);

#[cold]
fn conclude(
    export: &str,
    outcome: Result,
    location: Option<&CodeLocation>,
    parameters: Option<Parameters>,
) -> *const ErrorStruct {
    let name = export.trim_start_matches("ferry_ol_");
    let place = location.map(describe).unwrap_or_default();
    if let Some(parameters) = parameters {
        let mut list = String::new();
        parameters(&mut list, outcome.is_ok());
        let result = outcome
            .as_ref()
            .map_or_else(|failure| failure.code.to_string(), |()| "OL_SUCCESS".into());
        print_line(&format!("---> {name}({})-> {result}{place}", list.trim_start_matches(", ")));
    }
    let Err(mut failure) = outcome else { return std::ptr::null() };
    if parameters.is_some() {
        print_line(&format!("     *Error Details* {}", failure.details));
    }
    failure.details = format!("{name}: {}{place}", failure.details);
    failure.intern()
}

fn describe(location: &CodeLocation) -> String {
    let text = |text: *const c_char| {
        // SAFETY: the header makes each of them a C string.
        (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy())
    };
    let file = text(location.file).unwrap_or("?".into());
    let function = text(location.function).map(|name| format!(" in {name}")).unwrap_or_default();
    format!(" (at {file}:{}:{}{function})", location.line, location.column)
}

macro_rules! exports {
    ($($export:literal ($($name:ident: $type:ty),*) $(if $guard:expr)? => $body:expr;)*) => {$(
        #[allow(non_snake_case, unused_unsafe, unused_variables, unused_assignments, unused_mut)]
        const _: () = {
            #[unsafe(export_name = $export)]
            unsafe extern "C" fn plain($($name: $type),*) -> *const ErrorStruct {
                // SAFETY: the caller's promise, which is the header's contract.
                unsafe { located($($name,)* None) }
            }

            #[inline(never)]
            #[unsafe(export_name = concat!($export, "WithCodeLoc"))]
            unsafe extern "C" fn located(
                $($name: $type,)*
                location: Option<&CodeLocation>,
            ) -> *const ErrorStruct {
                let mut ready: fn() -> Result = session::check;
                $(ready = $guard;)?
                // SAFETY: as above.
                let outcome = ready().and_then(|()| unsafe { $body });
                let is_traced = session::is_traced();
                if outcome.is_ok() && !is_traced {
                    return std::ptr::null();
                }
                let parameters: Parameters = &|list, succeeded| {$(
                    let _ = match succeeded {
                        true => write!(list, ", .{} = {:#}", stringify!($name), $name),
                        false => write!(list, ", .{} = {}", stringify!($name), $name),
                    };
                )*};
                conclude($export, outcome, location, is_traced.then_some(parameters))
            }
        };
    )*};
}

exports! {
    "ferry_ol_olInit" () if || Ok(()) => session::enter();
    "ferry_ol_olShutDown" () => session::leave();
    "ferry_ol_olIterateDevices" (Callback: Callback<Visitor>, UserData: Pointer)
        => devices::visit(Callback, UserData);
    "ferry_ol_olPlatformRegisterRPCCallback" (Platform: Handle, Callback: Callback<RpcHandler>)
        => devices::register_handler(Platform, Callback);

    "ferry_ol_olGetPlatformInfo"
        (Platform: Handle, PropName: PlatformInfo, PropSize: usize, PropValue: Pointer)
        => answer::platform_value(devices::about_platform(Platform, PropName), PropSize, PropValue);
    "ferry_ol_olGetPlatformInfoSize"
        (Platform: Handle, PropName: PlatformInfo, PropSizeRet: Out<usize>)
        => answer::size(devices::about_platform(Platform, PropName), PropSizeRet);
    "ferry_ol_olGetDeviceInfo"
        (Device: Handle, PropName: DeviceInfo, PropSize: usize, PropValue: Pointer)
        => answer::value(devices::about(Device, PropName), PropSize, PropValue);
    "ferry_ol_olGetDeviceInfoSize" (Device: Handle, PropName: DeviceInfo, PropSizeRet: Out<usize>)
        => answer::size(devices::about(Device, PropName), PropSizeRet);
    "ferry_ol_olGetQueueInfo"
        (Queue: Handle, PropName: QueueInfo, PropSize: usize, PropValue: Pointer)
        => answer::value(queues::about(Queue, PropName), PropSize, PropValue);
    "ferry_ol_olGetQueueInfoSize" (Queue: Handle, PropName: QueueInfo, PropSizeRet: Out<usize>)
        => answer::size(queues::about(Queue, PropName), PropSizeRet);
    "ferry_ol_olGetEventInfo"
        (Event: Handle, PropName: EventInfo, PropSize: usize, PropValue: Pointer)
        => answer::value(queues::about_event(Event, PropName), PropSize, PropValue);
    "ferry_ol_olGetEventInfoSize" (Event: Handle, PropName: EventInfo, PropSizeRet: Out<usize>)
        => answer::size(queues::about_event(Event, PropName), PropSizeRet);
    "ferry_ol_olGetMemInfo" (Ptr: Pointer, PropName: MemInfo, PropSize: usize, PropValue: Pointer)
        => answer::value(memory::about(Ptr, PropName), PropSize, PropValue);
    "ferry_ol_olGetMemInfoSize" (Ptr: Pointer, PropName: MemInfo, PropSizeRet: Out<usize>)
        => answer::size(memory::about(Ptr, PropName), PropSizeRet);
    "ferry_ol_olGetSymbolInfo"
        (Symbol: Handle, PropName: SymbolInfo, PropSize: usize, PropValue: Pointer)
        => answer::value(programs::about(Symbol, PropName), PropSize, PropValue);
    "ferry_ol_olGetSymbolInfoSize" (Symbol: Handle, PropName: SymbolInfo, PropSizeRet: Out<usize>)
        => answer::size(programs::about(Symbol, PropName), PropSizeRet);

    "ferry_ol_olMemAlloc"
        (Device: Handle, Type: AllocType, Size: usize, AllocationOut: Out<Pointer>)
        => memory::alloc(Device, Type, Size, AllocationOut);
    "ferry_ol_olMemFree" (Address: Pointer) => memory::free(Address);
    "ferry_ol_olMemRegister"
        (Device: Handle, Ptr: Pointer, Size: usize, Flags: u32, PinnedPtr: Out<Pointer>)
        => memory::register(Device, Ptr, Size, PinnedPtr);
    "ferry_ol_olMemUnregister" (Device: Handle, Ptr: Pointer) => memory::unregister(Device, Ptr);
    "ferry_ol_olMemcpy" (
        Queue: Handle, DstPtr: Pointer, DstDevice: Handle, SrcPtr: Pointer, SrcDevice: Handle,
        Size: usize
    ) => memory::copy(Queue, (DstDevice, DstPtr), (SrcDevice, SrcPtr), Size);
    "ferry_ol_olMemFill"
        (Queue: Handle, Ptr: Pointer, PatternSize: usize, PatternPtr: Pointer, FillSize: usize)
        => memory::fill(Queue, Ptr, PatternSize, PatternPtr, FillSize);

    "ferry_ol_olCreateQueue" (Device: Handle, Queue: Out<Handle>) => queues::create(Device, Queue);
    "ferry_ol_olDestroyQueue" (Queue: Handle) => queues::destroy(Queue);
    "ferry_ol_olSyncQueue" (Queue: Handle) => queues::wait(Queue);
    "ferry_ol_olWaitEvents" (Queue: Handle, Events: In<Handle>, NumEvents: usize)
        => queues::follow(Queue, Events, NumEvents);
    "ferry_ol_olLaunchHostFunction"
        (Queue: Handle, Callback: Callback<HostFunction>, UserData: Pointer)
        => queues::call(Queue, Callback, UserData);
    "ferry_ol_olCreateEvent"
        (Queue: Handle, Event: Out<Handle>) => queues::create_event(Queue, Event);
    "ferry_ol_olDestroyEvent" (Event: Handle) => queues::destroy_event(Event);
    "ferry_ol_olSyncEvent" (Event: Handle) => queues::wait_event(Event);

    "ferry_ol_olCreateProgram"
        (Device: Handle, ProgData: Pointer, ProgDataSize: usize, Program: Out<Handle>)
        => programs::create(Device, ProgData, ProgDataSize, Program);
    "ferry_ol_olDestroyProgram" (Program: Handle) => programs::destroy(Program);
    "ferry_ol_olIsValidBinary"
        (Device: Handle, ProgData: Pointer, ProgDataSize: usize, Valid: Out<bool>)
        => programs::check(Device, ProgData, ProgDataSize, Valid);
    "ferry_ol_olGetSymbol" (Program: Handle, Name: Text, Kind: SymbolKind, Symbol: Out<Handle>)
        => programs::symbol(Program, Name, Kind, Symbol);
    "ferry_ol_olCalculateOptimalOccupancy"
        (Device: Handle, Kernel: Handle, SharedMemory: usize, GroupSize: Out<usize>)
        => programs::best_group(Device, Kernel, SharedMemory, GroupSize);
    "ferry_ol_olLaunchKernel" (
        Queue: Handle, Device: Handle, Kernel: Handle, ArgumentsData: Pointer, ArgumentsSize: usize,
        LaunchSizeArgs: In<LaunchSize>
    ) => programs::launch(Queue, Device, Kernel, (ArgumentsData, ArgumentsSize), LaunchSizeArgs);
}
