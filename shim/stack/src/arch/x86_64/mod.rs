mod code;
mod status;
mod taint;
mod unwind;

pub(crate) use status::status_is_read;
pub(crate) use unwind::Unwinder;
