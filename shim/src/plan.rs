//! How each function is treated.

use arrayvec::ArrayVec;
use once_cell::race::OnceBox;
use umtrace_decode::{Decoder, When};
use umtrace_engine::Api;
use umtrace_intercept::{Function, Handler, Hook, IDLE, IN_RUNTIME, Kind, Layer, Place, Route, Shortcut, UNWATCHED};
use umtrace_trace::spool::layout::call::MAX_ARGUMENT_WORDS;

use crate::handlers;

/// Questions that change nothing. They are nine in ten of a framework's calls, so their successes are only counted.
pub const GETTERS: &[&str] = &[
    "cudaGetDevice",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetDeviceCount",
    "cudaGetDeviceFlags",
    "cudaDeviceGetAttribute",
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
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
    "cudaOccupancyMaxActiveClusters",
    "cuGetProcAddress",
    "cuDriverGetVersion",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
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
    "cuKernelGetFunction",
    "cuPointerGetAttribute",
    "cuPointerGetAttributes",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
    "cuOccupancyMaxActiveClusters",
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

/// One for each hook. It repeats what a call needs of its [`Function`], so that calls touch few cache lines.
#[repr(C, align(64))]
pub struct Plan {
    pub decoder: Option<Decoder>,
    api: OnceBox<Api>,
    pub index: u16,
    pub counter: Option<u8>,
    pub special: Option<Special>,
    /// A success that reached a modelled driver function leaves nothing more to decode or to read.
    pub ends_in_driver: bool,
    /// The pointers through which a successful call gives a value, and the kind of that value.
    pub outputs: Box<[(Place, Kind)]>,
    pub arguments: ArrayVec<Place, MAX_ARGUMENT_WORDS>,
}

impl Plan {
    #[inline(always)]
    pub fn of(hook: &Hook) -> &'static Self {
        // SAFETY: `route` leaked a plan for every hook whose handler asks for one.
        unsafe { &*std::ptr::with_exposed_provenance(hook.data) }
    }

    /// The decoder, if it applies inside a runtime call too.
    #[inline(always)]
    pub fn driver_decoder(&self) -> Option<&Decoder> {
        self.decoder.as_ref().filter(|decoder| decoder.when == When::Always)
    }

    #[inline(always)]
    pub fn api(&'static self, hook: &Hook) -> &'static Api {
        self.api.get_or_init(|| {
            let runtime = (hook.function.layer == Layer::Runtime).then_some(hook.library.id);
            Box::new(Api { name: public_name(hook.function), runtime })
        })
    }
}

/// nvcc makes `__cudaLaunchKernel` of `<<<>>>`.
pub fn public_name(function: &Function) -> &'static str {
    function.name.trim_start_matches('_')
}

pub fn route(function: &'static Function) -> Option<Route> {
    if function.bookkeeping {
        return Some(Route { handler: handlers::bookkeeping, most_busy: UNWATCHED, data: 0, shortcut: None });
    }
    let counter = GETTERS.iter().position(|&name| name == function.name).map(|slot| slot as u8);
    let decoder = Decoder::find(function).copied().filter(|decoder| counter.is_none() || decoder.is_selective());
    let special = match function.name {
        "cudaGetLastError" => Some(Special::FetchesLastError { clears: true }),
        "cudaPeekAtLastError" => Some(Special::FetchesLastError { clears: false }),
        "cuGetExportTable" => Some(Special::RevealsRuntime),
        "cuLibraryUnload" | "cuModuleUnload" | "cuDevicePrimaryCtxRelease" => Some(Special::Teardown),
        _ => None,
    };
    let outputs: Box<[_]> =
        function.params.iter().filter_map(|param| Place::all_of(param).next().zip(param.output)).collect();
    let arguments = function.params.iter().flat_map(Place::all_of).take(MAX_ARGUMENT_WORDS).collect();
    let ends_in_driver = outputs.is_empty() && special.is_none() && decoder.is_none_or(|it| it.when != When::Outermost);
    let (api, index) = (OnceBox::new(), function.index);
    let plan = Plan { decoder, api, index, counter, special, ends_in_driver, outputs, arguments };
    let modelled = plan.driver_decoder().is_some();
    let handler: Handler = match (counter, function.layer) {
        (Some(_), _) if decoder.is_some() => handlers::telling_getter,
        (Some(_), _) => handlers::getter,
        (None, Layer::Runtime) => handlers::runtime,
        (None, Layer::Driver) if function.name == "cuLaunchKernel" => handlers::launch_kernel,
        (None, Layer::Driver) if function.name == "cuLaunchKernelEx" => handlers::launch_kernel_ex,
        (None, Layer::Driver) => handlers::driver,
    };
    let data = std::ptr::from_ref(Box::leak(Box::new(plan))).expose_provenance();
    let shortcut = counter.filter(|_| decoder.is_none());
    let shortcut = shortcut.map(|counter| Shortcut { counter: counter.into(), on_failure: handlers::unusual_getter });
    Some(Route { handler, most_busy: if modelled { IN_RUNTIME } else { IDLE }, data, shortcut })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_getter_is_in_the_table() {
        for name in super::GETTERS {
            assert!(umtrace_intercept::functions().iter().any(|function| function.name == *name), "{name}");
        }
    }

    #[test]
    fn the_launch_handlers_pass_on_every_argument() {
        use crate::handlers::{LAUNCH_EX_WORDS, LAUNCH_WORDS};
        for (name, words) in [("cuLaunchKernel", LAUNCH_WORDS), ("cuLaunchKernelEx", LAUNCH_EX_WORDS)] {
            let forms = umtrace_intercept::functions().iter().filter(|function| function.name == name);
            let counted: Vec<u8> = forms.map(|function| function.params.iter().map(|it| it.words).sum()).collect();
            assert_eq!(counted, [words; 2], "{name} and its per-thread form");
        }
    }
}
