//! Gets between a program and CUDA.
//!
//! [`functions`] is the table of CUDA's entry points. [`scan`] finds the driver and every runtime in the process and
//! rewrites the start of each entry point, so that a call reaches a [`Handler`] however the caller found the function.
//! The handler reads the arguments from a [`Frame`] and passes them on with [`Hook::call`].
//!
//! The crate exports `__gmon_start__` and `dlsym`. Both call `extern "C" fn umtrace_objects_changed()`, which the
//! final library defines and which should call [`scan`].

mod arch;
mod function;
mod hook;
mod identify;
mod image;
mod library;
mod namespaces;
mod near;
mod redirect;
mod scan;
mod table;

pub use arch::{Frame, Place, busy, leak_checker_ignore, set_busy, set_counters, set_thread_data, thread_data};
pub use function::{Function, Kind, Layer, Param};
pub use hook::{Handler, Hook, IDLE, IN_RUNTIME, Route, Shortcut, UNWATCHED};
pub use library::{Library, Sighting};
pub use namespaces::driver_in_other_namespace;
pub use scan::{ScansHeld, hold_scans, loader_epoch, scan};
pub use table::{functions, status_name};
