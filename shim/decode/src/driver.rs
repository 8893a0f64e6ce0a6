//! The driver functions that are asked questions. None of them creates a context, waits or touches a stream.

use std::ffi::{CStr, c_char, c_void};
use std::{mem, ptr};

use libloading::os::unix::{Library, RTLD_LAZY};
use umtrace_engine::op::{DeviceFacts, KernelLimits};

use crate::abi::{self, Array3d};

/// The most that the driver's log holds.
const LOG_BYTES: usize = 25_600;
/// More parameters than fit in a launch; bounds the search if a driver never says that the list has ended.
const MAX_PARAMETERS: usize = 1 << 15;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($parameter:ty),*);)*) => {
        /// A function is `None` where the driver is too old to have it.
        pub(crate) struct Driver {
            $($field: Option<unsafe extern "C" fn($($parameter),*) -> u32>,)*
        }

        impl Driver {
            /// # Safety
            /// `find` gives the driver function of that name, which then stays loaded, or null.
            pub unsafe fn resolve(find: impl Fn(&str) -> *mut c_void) -> Self {
                Self {
                    // SAFETY: the signature is the headers', and null is how `None` is represented.
                    $($field: unsafe {
                        mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($parameter),*) -> u32>>(find($symbol))
                    },)*
                }
            }
        }

        /// Whether `function` is one of those called here.
        pub(crate) fn is_query(function: &str) -> bool {
            [$($symbol),*].iter().any(|symbol| *symbol == function || symbol.strip_suffix("_v2") == Some(function))
        }
    };
}

functions! {
    current_context = "cuCtxGetCurrent"(*mut u64);
    current_device = "cuCtxGetDevice"(*mut u32);
    push_context = "cuCtxPushCurrent_v2"(u64);
    pop_context = "cuCtxPopCurrent_v2"(*mut u64);
    primary_state = "cuDevicePrimaryCtxGetState"(u32, *mut u32, *mut u32);
    primary_retain = "cuDevicePrimaryCtxRetain"(*mut u64, u32);
    primary_release = "cuDevicePrimaryCtxRelease_v2"(u32);
    device_count = "cuDeviceGetCount"(*mut u32);
    device_attribute = "cuDeviceGetAttribute"(*mut u32, u32, u32);
    memory_info = "cuMemGetInfo_v2"(*mut u64, *mut u64);
    address_range = "cuMemGetAddressRange_v2"(*mut u64, *mut u64, u64);
    device_pointer = "cuMemHostGetDevicePointer_v2"(*mut u64, u64, u32);
    pointer_attributes = "cuPointerGetAttributes"(u32, *const u32, *const *mut u32, u64);
    array_descriptor = "cuArray3DGetDescriptor_v2"(*mut Array3d, u64);
    module_global = "cuModuleGetGlobal_v2"(*mut u64, *mut u64, u64, u64);
    library_global = "cuLibraryGetGlobal"(*mut u64, *mut u64, u64, u64);
    library_managed = "cuLibraryGetManaged"(*mut u64, *mut u64, u64, u64);
    function_name = "cuFuncGetName"(*mut *const c_char, u64);
    kernel_name = "cuKernelGetName"(*mut *const c_char, u64);
    function_parameter = "cuFuncGetParamInfo"(u64, usize, *mut usize, *mut usize);
    kernel_parameter = "cuKernelGetParamInfo"(u64, usize, *mut usize, *mut usize);
    function_attribute = "cuFuncGetAttribute"(*mut u32, u32, u64);
    kernel_attribute = "cuKernelGetAttribute"(*mut u32, u32, u64, u32);
    dump_log = "cuLogsDumpToMemory"(*mut u32, *mut u8, *mut usize, u32);
}

/// Calls a driver function, and is `None` if it is missing or fails.
macro_rules! ask {
    ($function:expr, $($argument:expr),*) => {
        // SAFETY: each output points at a live local of the right size. Handles are the driver's own, or ones that
        // the program passes to the driver in the call that is being decoded.
        $function.and_then(|function| (unsafe { function($($argument),*) } == abi::SUCCESS).then_some(()))
    };
}

/// The launch functions take either kind of handle; every other function takes one.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Function(u64),
    Kernel(u64),
}

/// The functions that look up a variable by name.
#[derive(Clone, Copy)]
pub(crate) enum VariableLookup {
    Module,
    Library,
    LibraryManaged,
}

/// Where a parameter lies in a launch's argument buffer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub offset: u32,
    pub bytes: u32,
}

/// If the program has loaded the driver, gives the address of each of its functions by name, or 0. The driver then
/// stays loaded: a runtime closes it during exit, while destructors still make calls.
pub fn driver_symbols() -> Option<impl Fn(&str) -> usize> {
    // SAFETY: `RTLD_NOLOAD` runs no constructor.
    let library = unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()?;
    let library = mem::ManuallyDrop::new(library);
    // SAFETY: the symbol is only taken as an address.
    Some(move |name: &str| unsafe { library.get::<usize>(name) }.map_or(0, |symbol| *symbol))
}

impl Driver {
    pub fn open() -> Option<Self> {
        let address_of = driver_symbols()?;
        // SAFETY: these are the driver's functions, and the library is never closed.
        Some(unsafe { Self::resolve(|name| ptr::with_exposed_provenance_mut(address_of(name))) })
    }

    #[inline]
    pub fn current_context(&self) -> Option<u64> {
        let mut context = 0;
        if ask!(self.current_context, &mut context).is_none() | (context == 0) {
            std::hint::cold_path();
            return None;
        }
        Some(context)
    }

    pub fn device_of(&self, context: u64) -> Option<u32> {
        let current_device = || {
            let mut device = 0;
            ask!(self.current_device, &mut device).map(|()| device)
        };
        if self.current_context() == Some(context) {
            return current_device();
        }
        self.pop_context.and_then(|_| ask!(self.push_context, context))?;
        let device = current_device();
        ask!(self.pop_context, &mut 0);
        device
    }

    pub fn primary_is_active(&self, device: u32) -> Option<bool> {
        let mut active = 0;
        ask!(self.primary_state, device, &mut 0, &mut active).map(|()| active != 0)
    }

    /// `None` unless it is active: retaining an inactive one would create it.
    pub fn primary_context(&self, device: u32) -> Option<u64> {
        if !self.primary_is_active(device)? || self.primary_release.is_none() {
            return None;
        }
        let mut context = 0;
        ask!(self.primary_retain, &mut context, device)?;
        ask!(self.primary_release, device);
        Some(context)
    }

    pub fn has_shut_down(&self) -> bool {
        // SAFETY: the function writes one handle.
        self.current_context
            .is_some_and(|function| unsafe { function(&mut 0) } as i32 == umtrace_engine::status::UNLOADING)
    }

    pub fn device_count(&self) -> Option<u32> {
        let mut count = 0;
        ask!(self.device_count, &mut count).map(|()| count)
    }

    pub fn device_facts(&self, device: u32) -> Option<DeviceFacts> {
        let get = |attribute| {
            let mut value = 0;
            ask!(self.device_attribute, &mut value, attribute, device).map(|()| value)
        };
        Some(DeviceFacts {
            compute_capability: (get(abi::DEVICE_MAJOR)?, get(abi::DEVICE_MINOR)?),
            max_grid: [get(abi::DEVICE_MAX_GRID_X)?, get(abi::DEVICE_MAX_GRID_Y)?, get(abi::DEVICE_MAX_GRID_Z)?],
            max_block: [get(abi::DEVICE_MAX_BLOCK_X)?, get(abi::DEVICE_MAX_BLOCK_Y)?, get(abi::DEVICE_MAX_BLOCK_Z)?],
            max_threads: get(abi::DEVICE_MAX_THREADS)?,
            max_registers: get(abi::DEVICE_MAX_REGISTERS)?,
            shared_default: get(abi::DEVICE_SHARED_DEFAULT)?.into(),
            shared_opt_in: get(abi::DEVICE_SHARED_OPT_IN)?.into(),
            concurrent_managed: get(abi::DEVICE_CONCURRENT_MANAGED)? != 0,
            pageable_access: get(abi::DEVICE_PAGEABLE_ACCESS)? != 0,
        })
    }

    pub fn memory_info(&self) -> Option<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        ask!(self.memory_info, &mut free, &mut total).map(|()| (free, total))
    }

    /// From `address` to the end of the allocation that holds it.
    pub fn bytes_from(&self, address: u64) -> Option<u64> {
        let (mut base, mut bytes) = (0, 0);
        ask!(self.address_range, &mut base, &mut bytes, address)?;
        base.checked_add(bytes)?.checked_sub(address)
    }

    /// The address at which devices see page-locked host memory, if it is another one.
    pub fn device_alias(&self, host: u64) -> Option<u64> {
        let mut alias = 0;
        ask!(self.device_pointer, &mut alias, host, 0)?;
        (alias != host && alias != 0).then_some(alias)
    }

    /// An attribute of at most four bytes. It is 0 for an address that the driver does not know.
    pub fn pointer_attribute(&self, attribute: u32, address: u64) -> Option<u32> {
        let mut value = 0;
        ask!(self.pointer_attributes, 1, &attribute, &(&raw mut value), address).map(|()| value)
    }

    pub fn array_descriptor(&self, array: u64) -> Option<Array3d> {
        let mut descriptor = Array3d::default();
        ask!(self.array_descriptor, &mut descriptor, array).map(|()| descriptor)
    }

    /// Repeats a lookup that has just succeeded, for the size that it did not ask for.
    pub fn variable_bytes(&self, lookup: VariableLookup, owner: u64, name: u64) -> Option<u64> {
        let function = match lookup {
            VariableLookup::Module => self.module_global,
            VariableLookup::Library => self.library_global,
            VariableLookup::LibraryManaged => self.library_managed,
        };
        let mut bytes = 0;
        ask!(function, &mut 0, &mut bytes, owner, name).map(|()| bytes)
    }

    pub fn names_kernels(&self) -> bool {
        self.function_name.is_some()
    }

    pub fn describes_parameters(&self) -> bool {
        self.function_parameter.is_some()
    }

    pub fn entry_name(&self, entry: Entry) -> Option<String> {
        let (function, handle) = match entry {
            Entry::Function(handle) => (self.function_name, handle),
            Entry::Kernel(handle) => (self.kernel_name, handle),
        };
        let mut name = ptr::null();
        ask!(function, &mut name, handle)?;
        // SAFETY: the driver returned a C string that lives as long as the kernel's module.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }

    pub fn entry_slots(&self, entry: Entry) -> Option<Vec<Slot>> {
        let (function, handle) = match entry {
            Entry::Function(handle) => (self.function_parameter?, handle),
            Entry::Kernel(handle) => (self.kernel_parameter?, handle),
        };
        let mut slots = Vec::new();
        for index in 0..MAX_PARAMETERS {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: the outputs are live locals, and the driver has just given this handle's name.
            match unsafe { function(handle, index, &mut offset, &mut bytes) } {
                abi::SUCCESS => slots.push(Slot { offset: offset.try_into().ok()?, bytes: bytes.try_into().ok()? }),
                // Asking past the end is the only way to learn the count.
                abi::INVALID_VALUE => return Some(slots),
                _ => break,
            }
        }
        None
    }

    pub fn entry_limits(&self, entry: Entry, device: u32) -> Option<KernelLimits> {
        let get = |attribute| {
            let mut value = 0;
            match entry {
                Entry::Function(handle) => ask!(self.function_attribute, &mut value, attribute, handle),
                Entry::Kernel(handle) => ask!(self.kernel_attribute, &mut value, attribute, handle, device),
            }
            .map(|()| value)
        };
        Some(KernelLimits {
            max_threads: get(abi::KERNEL_MAX_THREADS)?,
            registers: get(abi::KERNEL_REGISTERS)?,
            static_shared: get(abi::KERNEL_STATIC_SHARED)?.into(),
            max_dynamic_shared: get(abi::KERNEL_MAX_DYNAMIC_SHARED)?.into(),
        })
    }

    /// Every thread's log lines from `cursor` on. Other readers have their own cursors, and miss nothing.
    pub fn log_since(&self, cursor: &mut u32) -> Option<String> {
        let mut log = vec![0; LOG_BYTES];
        let mut length = log.len();
        ask!(self.dump_log, cursor, log.as_mut_ptr(), &mut length, 0)?;
        Some(String::from_utf8_lossy(log.get(..length)?).into_owned())
    }
}

impl Entry {
    pub fn candidates(handle: u64) -> impl Iterator<Item = Self> {
        [Self::Function(handle), Self::Kernel(handle)].into_iter().filter(move |_| handle != 0)
    }
}
