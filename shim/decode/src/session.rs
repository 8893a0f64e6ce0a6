//! The questions that the shim asks the driver, and the caches that keep them off the hot path.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use umtrace_engine::op::{Context, DeviceFacts, Residence};

use crate::driver::Driver;
use crate::kernels::{self, KernelCache};
use crate::memory::Reader;
use crate::{abi, driver_log};

/// One per process.
#[derive(Default)]
pub struct Session {
    /// Null, or leaked. Not a once-cell: waiting for one while holding the loader's lock could deadlock.
    driver: AtomicPtr<Driver>,
    /// Counts the times that the handles of contexts and kernels became free for reuse.
    epoch: AtomicU64,
}

/// One per thread.
#[derive(Default)]
pub struct ThreadState {
    /// The session's epoch when the caches were last emptied.
    epoch: u64,
    contexts: Vec<Context>,
    pub(crate) kernels: KernelCache,
    /// Something that could be learnt only before the call in progress, and is needed after it.
    pub(crate) carried: Option<u64>,
    log_cursor: u32,
}

impl ThreadState {
    pub const fn new() -> Self {
        Self { epoch: 0, contexts: Vec::new(), kernels: KernelCache::new(), carried: None, log_cursor: 0 }
    }
}

impl Session {
    pub const fn new() -> Self {
        Self { driver: AtomicPtr::new(ptr::null_mut()), epoch: AtomicU64::new(0) }
    }

    /// The next question looks the driver's functions up again.
    pub fn forget_driver(&self) {
        self.driver.store(ptr::null_mut(), Ordering::Release);
        self.forget_handles();
    }

    #[inline(always)]
    pub fn context(&self, thread: &mut ThreadState) -> Option<Context> {
        let handle = self.driver()?.current_context()?;
        Some(Context { handle, device: self.device_of(handle, thread)? })
    }

    /// True late in `exit`, when every driver call fails without doing anything.
    pub fn has_shut_down(&self) -> bool {
        self.driver().is_some_and(Driver::has_shut_down)
    }

    /// `None` until the program has initialised the driver.
    pub fn device_count(&self) -> Option<u32> {
        self.driver()?.device_count()
    }

    pub fn device_facts(&self, device: u32) -> Option<DeviceFacts> {
        self.driver()?.device_facts(device)
    }

    /// The free and total bytes of the current device.
    pub fn memory_info(&self) -> Option<(u64, u64)> {
        self.driver()?.memory_info()
    }

    pub fn residence(&self, address: u64) -> Residence {
        let memory_type = self.driver().and_then(|driver| driver.pointer_attribute(abi::POINTER_MEMORY_TYPE, address));
        if memory_type.is_some_and(|memory_type| memory_type != 0) {
            Residence::Cuda
        } else if Reader::CHECKED.read::<u32>(address & !3).is_some() {
            Residence::Pageable
        } else {
            Residence::Nothing
        }
    }

    /// The cause that the driver logged for this thread's last failed driver call, unless it was returned before.
    pub fn driver_log(&self, thread: &mut ThreadState) -> Option<String> {
        let log = self.driver()?.log_since(&mut thread.log_cursor)?;
        // SAFETY: neither call has a precondition.
        let thread_ids = unsafe { [libc::pthread_self(), libc::syscall(libc::SYS_gettid) as u64] };
        driver_log::newest_cause(&log, &thread_ids).map(str::to_owned)
    }

    /// False before driver 12.4, where launches come without their arguments.
    pub fn sees_kernel_arguments(&self) -> bool {
        self.driver().is_some_and(Driver::describes_parameters)
    }

    #[inline(always)]
    pub(crate) fn driver(&self) -> Option<&'static Driver> {
        self.known_driver().or_else(|| self.open_driver())
    }

    #[inline(always)]
    pub(crate) fn known_driver(&self) -> Option<&'static Driver> {
        // SAFETY: the pointer is null, or was leaked by `adopt`.
        unsafe { self.driver.load(Ordering::Acquire).as_ref() }
    }

    #[cold]
    fn open_driver(&self) -> Option<&'static Driver> {
        Some(self.adopt(Driver::open()?))
    }

    #[cold]
    pub(crate) fn adopt(&self, driver: Driver) -> &'static Driver {
        let driver: &'static Driver = Box::leak(Box::new(driver));
        self.driver.store(ptr::from_ref(driver).cast_mut(), Ordering::Release);
        driver
    }

    #[inline(always)]
    pub(crate) fn device_of(&self, context: u64, thread: &mut ThreadState) -> Option<u32> {
        self.refresh(thread);
        if let Some(known) = thread.contexts.iter().find(|known| known.handle == context) {
            return Some(known.device);
        }
        self.learn_device(context, thread)
    }

    #[cold]
    fn learn_device(&self, context: u64, thread: &mut ThreadState) -> Option<u32> {
        let device = self.driver().filter(|_| context != 0)?.device_of(context)?;
        thread.contexts.push(Context { handle: context, device });
        Some(device)
    }

    pub(crate) fn forget_handles(&self) {
        kernels::lock().forget_handles();
        self.epoch.fetch_add(1, Ordering::Release);
    }

    /// Empties the thread's caches if their handles may have been reused.
    #[inline(always)]
    pub(crate) fn refresh(&self, thread: &mut ThreadState) {
        let epoch = self.epoch.load(Ordering::Acquire);
        if thread.epoch != epoch {
            std::hint::cold_path();
            thread.epoch = epoch;
            thread.contexts.clear();
            thread.kernels.clear();
        }
    }
}
