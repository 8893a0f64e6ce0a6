//! How each function is treated.

use once_cell::race::OnceBox;
use umtrace_decode::{Decoder, When};
use umtrace_engine::Api;
use umtrace_intercept::{Function, Hook, Layer, Route};

use crate::handlers;

/// Questions that change nothing. They are nine in ten of a framework's calls, so their successes are only counted.
pub const GETTERS: &[&str] = &[
    "cudaGetDevice",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetDeviceCount",
    "cudaGetDeviceFlags",
    "cudaDriverGetVersion",
    "cudaRuntimeGetVersion",
    "cudaDeviceGetStreamPriorityRange",
    "cudaStreamIsCapturing",
    "cudaStreamGetCaptureInfo",
    "cudaStreamGetDevice",
    "cudaStreamGetFlags",
    "cudaStreamGetId",
    "cudaStreamGetPriority",
    "cudaFuncGetAttributes",
    "cudaPointerGetAttributes",
    "cuGetProcAddress",
    "cuDriverGetVersion",
    "cuDeviceGet",
    "cuDeviceGetCount",
    "cuDevicePrimaryCtxGetState",
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetId",
    "cuCtxGetApiVersion",
    "cuCtxGetStreamPriorityRange",
    "cuStreamIsCapturing",
    "cuStreamGetCaptureInfo",
    "cuStreamGetCtx",
    "cuStreamGetDevice",
    "cuStreamGetGreenCtx",
    "cuStreamGetFlags",
    "cuStreamGetId",
    "cuStreamGetPriority",
    "cuFuncGetAttribute",
    "cuKernelGetAttribute",
    "cuPointerGetAttribute",
    "cuPointerGetAttributes",
];
const _: () = assert!(GETTERS.len() <= umtrace_spool::GETTERS);

/// The few functions that the shim itself must understand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Special {
    FetchesLastError {
        clears: bool,
    },
    /// Only a runtime, or a tool, asks for the driver's private tables.
    RevealsRuntime,
    /// A runtime does this for itself at exit, after the driver has shut down.
    Teardown,
}

/// One for each hook.
pub struct Plan {
    pub counter: Option<usize>,
    pub decoder: Option<&'static Decoder>,
    pub special: Option<Special>,
    api: OnceBox<Api>,
}

impl Plan {
    #[inline(always)]
    pub fn of(hook: &Hook) -> &'static Self {
        // SAFETY: `route` leaked a plan for every hook whose handler asks for one.
        unsafe { &*std::ptr::with_exposed_provenance(hook.data) }
    }

    #[inline]
    pub fn api(&'static self, hook: &Hook) -> &'static Api {
        let runtime = (hook.function.layer == Layer::Runtime).then_some(hook.library.id);
        self.api.get_or_init(|| Box::new(Api { name: public_name(hook.function), runtime }))
    }
}

/// nvcc makes `__cudaLaunchKernel` of `<<<>>>`.
pub fn public_name(function: &Function) -> &'static str {
    function.name.trim_start_matches('_')
}

pub fn route(function: &'static Function) -> Option<Route> {
    if function.bookkeeping {
        return Some(Route { handler: handlers::bookkeeping, when_nested: true, data: 0 });
    }
    let counter = GETTERS.iter().position(|&name| name == function.name);
    let decoder = counter.is_none().then(|| Decoder::find(function)).flatten();
    let special = match function.name {
        "cudaGetLastError" => Some(Special::FetchesLastError { clears: true }),
        "cudaPeekAtLastError" => Some(Special::FetchesLastError { clears: false }),
        "cuGetExportTable" => Some(Special::RevealsRuntime),
        "cuLibraryUnload" | "cuModuleUnload" | "cuDevicePrimaryCtxRelease" => Some(Special::Teardown),
        _ => None,
    };
    let plan = Box::leak(Box::new(Plan { counter, decoder, special, api: OnceBox::new() }));
    Some(Route {
        handler: if counter.is_some() { handlers::getter } else { handlers::recorded },
        when_nested: decoder.is_some_and(|decoder| decoder.when == When::Always),
        data: std::ptr::from_ref(plan).expose_provenance(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_getter_is_in_the_table() {
        for name in super::GETTERS {
            assert!(umtrace_intercept::functions().iter().any(|function| function.name == *name), "{name}");
        }
    }
}
