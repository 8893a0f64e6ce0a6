//! The driver functions that watching calls for itself.

use std::ffi::{c_char, c_void};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::race::OnceBox;
use umtrace_decode::abi::{Access, MappingProperties, STREAM_PER_THREAD};
use umtrace_decode::driver_symbols;
use umtrace_engine::status;

/// The error is the driver's status.
pub type Outcome<T = ()> = Result<T, i32>;

macro_rules! functions {
    ($($(#[$lint:meta])* $name:ident = $symbol:literal ($($parameter:ident: $type:ty),*);)*) => {
        /// Each is 0 where the driver is too old to have it.
        struct Addresses {
            $($name: usize,)*
        }

        impl Addresses {
            fn find(address_of: impl Fn(&str) -> usize) -> Self {
                Self { $($name: address_of($symbol),)* }
            }
        }

        $($(#[$lint])* pub fn $name($($parameter: $type),*) -> Outcome {
            let address = addresses().map(|addresses| addresses.$name).filter(|&address| address != 0);
            let address = address.ok_or(status::NOT_SUPPORTED)?;
            // SAFETY: the signature is the headers', with references for what the driver reads or writes on the host.
            // Handles are the driver's own, or those that the program is passing to it.
            match unsafe { mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> i32>(address)($($parameter),*) } {
                0 => Ok(()),
                status => {
                    std::hint::cold_path();
                    Err(status)
                }
            }
        })*
    };
}

functions! {
    current_context = "cuCtxGetCurrent"(context: &mut u64);
    current_device = "cuCtxGetDevice"(device: &mut u32);
    push_context = "cuCtxPushCurrent_v2"(context: u64);
    pop_context = "cuCtxPopCurrent_v2"(context: &mut u64);
    wait_for_context = "cuCtxSynchronize"();
    context_flags = "cuCtxGetFlags"(flags: &mut u32);
    set_context_flags = "cuCtxSetFlags"(flags: u32);
    device_attribute = "cuDeviceGetAttribute"(value: &mut u32, attribute: u32, device: u32);
    device_memory = "cuDeviceTotalMem_v2"(bytes: &mut u64, device: u32);
    can_access_peer = "cuDeviceCanAccessPeer"(can: &mut u32, device: u32, peer: u32);
    create_stream = "cuStreamCreate"(stream: &mut u64, flags: u32);
    wait_for_stream = "cuStreamSynchronize"(stream: u64);
    stream_context = "cuStreamGetCtx"(stream: u64, context: &mut u64);
    capture_status = "cuStreamIsCapturing"(stream: u64, status: &mut u32);
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(mode: &mut u32);
    write_value = "cuStreamWriteValue32_v2"(stream: u64, address: u64, value: u32, flags: u32);
    register_host = "cuMemHostRegister_v2"(address: u64, bytes: u64, flags: u32);
    device_pointer = "cuMemHostGetDevicePointer_v2"(on_device: &mut u64, address: u64, flags: u32);
    allocate = "cuMemAlloc_v2"(address: &mut u64, bytes: u64);
    free = "cuMemFree_v2"(address: u64);
    fill = "cuMemsetD8Async"(address: u64, value: u8, bytes: u64, stream: u64);
    granularity = "cuMemGetAllocationGranularity"(bytes: &mut u64, properties: &MappingProperties, option: u32);
    reserve = "cuMemAddressReserve"(address: &mut u64, bytes: u64, alignment: u64, wanted: u64, flags: u64);
    unreserve = "cuMemAddressFree"(address: u64, bytes: u64);
    create_memory = "cuMemCreate"(handle: &mut u64, bytes: u64, properties: &MappingProperties, flags: u64);
    release_memory = "cuMemRelease"(handle: u64);
    map = "cuMemMap"(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64);
    unmap = "cuMemUnmap"(address: u64, bytes: u64);
    set_access = "cuMemSetAccess"(address: u64, bytes: u64, access: &Access, count: usize);
    load_module = "cuModuleLoadData"(module: &mut u64, image: *const c_char);
    find_function = "cuModuleGetFunction"(function: &mut u64, module: u64, name: *const c_char);
    #[expect(clippy::too_many_arguments)]
    launch = "cuLaunchKernel"(
        function: u64, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: u64, arguments: &*const c_void, extra: usize
    );
}

fn addresses() -> Option<&'static Addresses> {
    // Threads race rather than wait: one of them may hold the loader's lock.
    static ADDRESSES: OnceBox<Addresses> = OnceBox::new();
    ADDRESSES.get_or_try_init(|| driver_symbols().map(|symbols| Box::new(Addresses::find(symbols))).ok_or(())).ok()
}

/// What a function writes through its output parameter.
pub fn get<T: Default>(function: impl FnOnce(&mut T) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    function(&mut value).map(|()| value)
}

/// The driver may refuse a call before it looks at the stream. Asking about a wild one would crash instead.
pub fn require_sound(stream: u64) -> Outcome {
    if get(current_context)? == 0 {
        return Err(status::NO_CONTEXT);
    }
    let is_readable = stream <= STREAM_PER_THREAD || umtrace_host::read_memory(stream as usize, &mut [0; 8]);
    if is_readable { Ok(()) } else { Err(status::INVALID_HANDLE) }
}

/// Set before the program's first capture begins. Until then no stream need be asked.
pub static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// Also true of the legacy stream while it would disturb a capture, and of a stream that cannot be asked.
pub fn is_capturing(stream: u64) -> bool {
    HAS_CAPTURED.load(Ordering::Relaxed) && {
        std::hint::cold_path();
        get(|status| capture_status(stream, status)) != Ok(0)
    }
}
