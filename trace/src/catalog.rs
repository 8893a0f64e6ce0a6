//! What the ids of one process stand for, from its trace alone.

use std::path::Path;

use foldhash::HashMap;
use umtrace_symbols::{self as symbols, users_frame};

use crate::python;
use crate::render::escape;
use crate::schema::{Frame, Hex, Location, Record, Source, Stack};

const UNKNOWN_KERNEL: &str = "(unknown kernel)";

/// A module's path and an offset, which are the same in every process.
pub(crate) type ReturnAddress = (Option<String>, Option<Hex>);

#[derive(Debug, Default)]
pub struct Catalog {
    modules: HashMap<u32, String>,
    frames: HashMap<u32, Frame>,
    stacks: HashMap<u32, Stack>,
    /// Each name as it is, and escaped.
    kernels: HashMap<u32, (String, String)>,
}

impl Catalog {
    /// Passes over the records that define no id.
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Module(module) => _ = self.modules.insert(module.id, module.path.clone()),
            Record::Frame(frame) => _ = self.frames.insert(frame.id, frame.clone()),
            Record::Stack(stack) => _ = self.stacks.insert(stack.id, stack.clone()),
            Record::Kernel(kernel) => {
                _ = self.kernels.insert(kernel.id, (kernel.name.clone(), escape(&kernel.name).into()))
            }
            _ => {}
        }
    }

    pub fn kernel(&self, id: u32) -> &str {
        self.kernels.get(&id).map_or(UNKNOWN_KERNEL, |(name, _)| name)
    }

    pub(crate) fn escaped_kernel(&self, id: u32) -> &str {
        self.kernels.get(&id).map_or(UNKNOWN_KERNEL, |(_, escaped)| escaped)
    }

    /// The user's own frame in a stack that ends in a call to `api`.
    pub fn locate(&self, stack: u32, api: &str) -> Location {
        let mut locations = self.native_locations(stack);
        let frames = locations.iter().map(|location| {
            let Location { function, file, line, .. } = location.clone();
            (
                Path::new(location.module.as_deref().unwrap_or_default()),
                symbols::Frame { function, file, line, ..Default::default() },
            )
        });
        let index = users_frame(&frames.collect::<Vec<_>>(), api);
        let native = if index < locations.len() { locations.swap_remove(index) } else { Location::default() };
        python::locate(native, self.python_locations(stack))
    }

    /// Innermost first, with a location for each inlined function. Python frames stand in for their interpreter's.
    pub fn locations(&self, stack: u32) -> Vec<Location> {
        python::splice(self.native_locations(stack), self.python_locations(stack))
    }

    fn python_locations(&self, stack: u32) -> Vec<Location> {
        let ids = self.stacks.get(&stack).into_iter().flat_map(|stack| &stack.python);
        ids.filter_map(|id| self.frames.get(id)).map(|frame| python::location(&frame.source)).collect()
    }

    fn native_locations(&self, stack: u32) -> Vec<Location> {
        let expand = |frame: &Frame| {
            let module = frame.module.and_then(|id| self.modules.get(&id));
            let location = |source: &Source| {
                let Source { function, file, line } = source.clone();
                Location {
                    function,
                    file,
                    line,
                    module: module.cloned(),
                    offset: Some(frame.offset),
                    ..Location::default()
                }
            };
            [&frame.source].into_iter().chain(&frame.inlined_into).map(location).collect::<Vec<_>>()
        };
        self.frames_of(stack).into_iter().flatten().flat_map(expand).collect()
    }

    pub(crate) fn return_addresses(&self, stack: u32) -> Option<Vec<ReturnAddress>> {
        // Generated code lies at another address in each process.
        let in_modules =
            self.frames_of(stack)?.filter_map(|frame| Some((self.modules.get(&frame.module?)?, frame.offset)));
        Some(in_modules.map(|(path, offset)| (Some(path.clone()), Some(offset))).collect())
    }

    fn frames_of(&self, stack: u32) -> Option<impl Iterator<Item = &Frame>> {
        Some(self.stacks.get(&stack)?.frames.iter().filter_map(|id| self.frames.get(id)))
    }
}
