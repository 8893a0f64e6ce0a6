//! Finds CPython in the process, and walks the calling thread's frames.
//!
//! While a thread is in C code, its frames and their code objects stay as they are whether or not it holds the GIL:
//! only that thread pops them. The exception is shutdown, which frees the states of daemon threads, though not
//! their frames. No walk starts once it has begun.

use std::ffi::{CStr, c_char, c_int};
use std::hash::BuildHasher;

use libloading::os::unix::Library;
use rustc_hash::FxBuildHasher;

use crate::layout::{self, Identity, Instructions, Layout, NEW_LOCALS, OWNED_BY_C_STACK, TYPE_BASIC_SIZE};
use crate::object::Object;
use crate::{Line, lines};

const MAX_FRAMES: usize = 64;
const NO_FRAMES: u64 = 0;
/// How much of a module's line table goes into its identity.
const LINE_BYTES_HASHED: usize = 64;

#[derive(Clone, Copy)]
pub struct Interpreter {
    layout: &'static Layout,
    /// [`fingerprint`], compiled for `layout`.
    fingerprint: unsafe fn(Object) -> u64,
    this_thread: extern "C" fn() -> usize,
    is_finalizing: extern "C" fn() -> c_int,
}

impl Interpreter {
    /// The CPython that the program is linked with, if its layout is known. It need not have started. This takes the
    /// loader's lock.
    pub fn find() -> Option<Self> {
        let program = Library::this();
        // SAFETY: these are the types of CPython's exports. None needs the GIL or a running interpreter, and what the
        // program is linked with is never unloaded. The closures are called only with `fingerprint`'s precondition.
        unsafe {
            let version = program.get::<extern "C" fn() -> *const c_char>(c"Py_GetVersion").ok()?;
            let (layout, fingerprint): (&Layout, unsafe fn(Object) -> u64) =
                match CStr::from_ptr(version()).to_bytes().get(..5)? {
                    b"3.10." => (&layout::V3_10, |top| fingerprint(&layout::V3_10, top)),
                    b"3.11." => (&layout::V3_11, |top| fingerprint(&layout::V3_11, top)),
                    b"3.12." => (&layout::V3_12, |top| fingerprint(&layout::V3_12, top)),
                    b"3.13." => (&layout::V3_13, |top| fingerprint(&layout::V3_13, top)),
                    _ => return None,
                };
            // Free-threaded and reference-tracing builds have larger objects.
            let code_type = Object(*program.get::<usize>(c"PyCode_Type").ok()?);
            if code_type.field::<usize>(TYPE_BASIC_SIZE) != layout.code_size {
                return None;
            }
            let is_finalizing = *program.get(c"Py_IsFinalizing").or_else(|_| program.get(c"_Py_IsFinalizing")).ok()?;
            let this_thread = *program.get(c"PyGILState_GetThisThreadState").ok()?;
            Some(Self { layout, fingerprint, this_thread, is_finalizing })
        }
    }

    /// What the calling thread's state holds at [`Layout::thread_frame`].
    #[inline]
    fn top(&self) -> Option<Object> {
        let thread = if (self.is_finalizing)() == 0 { (self.this_thread)() } else { 0 };
        // SAFETY: it is this thread's state. Should shutdown free it just now, the word is still the heap's, and unused.
        let top = (thread != 0).then(|| unsafe { Object(thread).follow(self.layout.thread_frame) })?;
        ((self.is_finalizing)() == 0).then_some(top)
    }

    /// A hash of where the calling thread is in Python. None if it has no frame, as in PyTorch's backward pass.
    #[inline]
    pub(crate) fn fingerprint(&self) -> Option<u64> {
        // SAFETY: it is the calling thread's.
        self.top().map(|top| unsafe { (self.fingerprint)(top) }).filter(|&hash| hash != NO_FRAMES)
    }

    /// Visits the calling thread's frames, innermost first.
    pub(crate) fn walk(&self, visit: impl FnMut(&Frame)) {
        if let Some(top) = self.top() {
            // SAFETY: it is the calling thread's.
            unsafe { walk(self.layout, top, visit) }
        }
    }
}

/// A frame of the calling thread. It is only ever lent, so its code object is alive.
pub(crate) struct Frame {
    layout: &'static Layout,
    code: Object,
    /// In units of two bytes. Negative before the first.
    instruction: isize,
}

/// # Safety
/// `top` is from [`Interpreter::top`], and `layout` its interpreter's.
#[inline(always)]
unsafe fn walk(layout: &'static Layout, top: Object, mut visit: impl FnMut(&Frame)) {
    // SAFETY: the caller's promise, and see the top of the file.
    unsafe {
        let mut frame = top;
        if let Some(current) = layout.c_frame_current.filter(|_| frame.0 != 0) {
            frame = frame.follow(current);
        }
        let mut visited = 0;
        while frame.0 != 0 && visited < MAX_FRAMES {
            if layout.frame_owner.is_none_or(|owner| frame.field::<u8>(owner) != OWNED_BY_C_STACK) {
                let code = frame.follow(layout.frame_code);
                let instruction = match layout.instructions {
                    Instructions::Indexed => frame.field::<i32>(layout.frame_instruction) as isize,
                    Instructions::Inline { .. } => {
                        frame.follow(layout.frame_instruction).0.wrapping_sub(code.0 + layout.code_size).cast_signed()
                            >> 1
                    }
                };
                visit(&Frame { layout, code, instruction });
                visited += 1;
            }
            frame = frame.follow(layout.frame_previous);
        }
    }
}

/// # Safety
/// As for [`walk`].
#[inline(always)]
unsafe fn fingerprint(layout: &'static Layout, top: Object) -> u64 {
    let mut hash = NO_FRAMES;
    // SAFETY: the caller's promise.
    unsafe { walk(layout, top, |frame| hash = mix(hash, frame.key())) };
    hash
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

impl Frame {
    /// A hash of the code object and the instruction.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        let Self { layout, code, instruction } = *self;
        // SAFETY: the code object is alive, and so is what it refers to.
        let (number, identity) = unsafe {
            match layout.code_identity {
                Identity::Serial { at } => (code.field::<u32>(at), code.0 as u64),
                Identity::Fields { flags } => {
                    let (file, lines) = (code.follow(layout.code_file), code.follow(layout.code_lines));
                    let mut identity =
                        code.0 as u64 ^ (file.0 as u64).rotate_left(21) ^ (lines.0 as u64).rotate_left(42);
                    // A module's body is freed as soon as it has run, and the next may get all three addresses.
                    if code.field::<u32>(flags) & NEW_LOCALS == 0 {
                        let lines = lines.bytes();
                        let start = &lines[..lines.len().min(LINE_BYTES_HASHED)];
                        identity ^= FxBuildHasher.hash_one((file.characters(layout), start, lines.len()));
                    }
                    (code.field(layout.code_first_line), identity)
                }
            }
        };
        mix(0, identity).wrapping_add(u64::from(number) << 32 | u64::from(instruction as u32))
    }

    /// None for a frame that tracebacks leave out, as it has not reached its first line.
    pub fn line(&self) -> Option<Line> {
        let Self { layout, code, instruction } = *self;
        let instruction = usize::try_from(instruction).ok()?;
        // SAFETY: the code object is alive, and so is what it refers to.
        unsafe {
            let decode = match layout.instructions {
                Instructions::Indexed => lines::from_deltas,
                Instructions::Inline { first_traceable }
                    if instruction < code.field::<u32>(first_traceable) as usize =>
                {
                    return None;
                }
                Instructions::Inline { .. } => lines::from_locations,
            };
            Some(Line {
                function: code.follow(layout.code_name).text(layout),
                file: code.follow(layout.code_file).text(layout),
                number: decode(code.follow(layout.code_lines).bytes(), code.field(layout.code_first_line), instruction),
            })
        }
    }
}
