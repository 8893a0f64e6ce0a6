//! Keeps a forked child from inheriting a lock that another thread held.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;

use crate::kernels::{self, KernelTable};
use crate::registry::{self, Registry};

type Guards = (MutexGuard<'static, Registry>, MutexGuard<'static, KernelTable>);

thread_local! {
    // Without a destructor, first use does not take the loader's lock.
    static HELD: Cell<Option<ManuallyDrop<Guards>>> = const { Cell::new(None) };
}

/// Takes this crate's locks. For `pthread_atfork`.
pub fn before_fork() {
    HELD.set(Some(ManuallyDrop::new((registry::lock(), kernels::lock()))));
}

/// Releases them, in the parent and in the child.
pub fn after_fork() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}
