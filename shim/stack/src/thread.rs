//! What each thread keeps between captures.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::cache::PathCache;

/// Under `ulimit -s unlimited`, glibc counts all the free space below the main stack, which later mappings may take.
const MAX_STACK_SIZE: usize = 1 << 30;

/// One thread's cache of the stacks that it has had. It must stay with that thread.
pub struct ThreadStacks {
    pub(crate) paths: PathCache,
    /// The [`crate::Stacks`] instance and the loader epoch that `paths` holds for.
    pub(crate) valid_for: (u64, u64),
    bounds: Option<Range<usize>>,
}

impl ThreadStacks {
    pub const fn new() -> Self {
        Self { paths: PathCache::new(), valid_for: (0, 0), bounds: None }
    }

    /// The memory from `sp` to the top of the thread's stack; none when `sp` is on another stack, a coroutine's say.
    pub(crate) fn live_stack(&mut self, sp: usize) -> Option<Range<usize>> {
        let bounds = self.bounds.get_or_insert_with(|| stack_bounds().unwrap_or_default());
        bounds.contains(&sp).then_some(sp..bounds.end)
    }
}

impl Default for ThreadStacks {
    fn default() -> Self {
        Self::new()
    }
}

fn stack_bounds() -> Option<Range<usize>> {
    let mut attributes = MaybeUninit::uninit();
    let (mut base, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only after `pthread_getattr_np` has initialised them.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut base, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let top = base as usize + size;
    Some(top - size.min(MAX_STACK_SIZE)..top)
}
