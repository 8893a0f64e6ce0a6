//! Turns the stack ids in a finding into lines of source.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use umtrace_engine::Place;
use umtrace_symbols::{self as symbols, ModuleRef, SymbolFiles, Symbolizer};

use crate::python;
use crate::schema::{Finding, Hex, Location, Related, Source};

/// Debug information can name any file, and a line of generated code can be of any length.
const MAX_SOURCE_BYTES: u64 = 64 << 20;
const MAX_SOURCE_LINE_CHARS: usize = 1000;

#[derive(Default)]
pub struct Resolver {
    symbolizer: Symbolizer,
    modules: HashMap<u32, ModuleRef>,
    stacks: HashMap<u32, Vec<(u32, u64)>>,
    python_lines: HashMap<u32, Source>,
    /// The native stack and the Python lines that an id stands for.
    python_stacks: HashMap<u32, (u32, Vec<u32>)>,
    /// By stack and function called.
    located: HashMap<(u32, String), Location>,
}

impl Resolver {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_files(files: SymbolFiles) -> Self {
        Self { symbolizer: Symbolizer::with_files(files), ..Self::default() }
    }

    /// Opens nothing yet.
    pub fn add_module(&mut self, id: u32, path: &Path, build_id: &[u8]) {
        self.modules.insert(id, ModuleRef { path: path.to_owned(), build_id: build_id.to_vec() });
    }

    /// `frames` are return addresses as module id and offset, innermost first.
    pub fn add_stack(&mut self, id: u32, frames: &[(u32, u64)]) {
        self.stacks.insert(id, frames.to_vec());
    }

    pub fn add_python_line(&mut self, id: u32, source: Source) {
        self.python_lines.insert(id, source);
    }

    /// `lines` are innermost first.
    pub fn add_python_stack(&mut self, id: u32, native: u32, lines: &[u32]) {
        self.python_stacks.insert(id, (native, lines.to_vec()));
    }

    pub fn native_frames(&self, stack: u32) -> &[(u32, u64)] {
        let native = self.python_stacks.get(&stack).map_or(stack, |&(native, _)| native);
        self.stacks.get(&native).map_or(&[], Vec::as_slice)
    }

    pub fn has_module(&self, id: u32) -> bool {
        self.modules.contains_key(&id)
    }

    /// The result has a count of 1.
    pub fn resolve(&mut self, id: u32, finding: &umtrace_engine::Finding) -> Finding {
        let Related { label, location, api, call, stack } = self.related(&finding.place);
        Finding {
            id,
            rule: finding.rule,
            severity: finding.severity,
            message: finding.message.clone(),
            help: finding.help.clone(),
            count: 1,
            returned: finding.returned.clone(),
            kernel: finding.kernel.clone(),
            api,
            label,
            location,
            related: finding.related.iter().map(|place| self.related(place)).collect(),
            call,
            stack,
            suppressed: false,
            printed: false,
        }
    }

    /// The user's own line in a stack that ends in a call to `api`.
    pub fn locate(&mut self, stack: u32, api: &str) -> Location {
        let Some((native, lines)) = self.python_stacks.get(&stack) else { return self.locate_native(stack, api) };
        let frames = lines.iter().filter_map(|line| self.python_lines.get(line)).map(python::location).collect();
        let place = python::locate(self.locate_native(*native, api), frames);
        Location { source: source_line(place.file.as_deref(), place.line), ..place }
    }

    fn locate_native(&mut self, stack: u32, api: &str) -> Location {
        let Some(frames) = self.stacks.get(&stack) else { return Location::default() };
        let found = self.located.entry((stack, api.to_owned())).or_insert_with(|| {
            let frames: Vec<_> =
                frames.iter().filter_map(|(module, offset)| Some((self.modules.get(module)?, *offset))).collect();
            let located = self.symbolizer.locate(&frames, api);
            let module = frames.get(located.index).map(|(module, _)| module.path.to_string_lossy().into_owned());
            Location {
                through: frames
                    .first()
                    .map(|(first, _)| first.path.to_string_lossy().into_owned())
                    .filter(|first| Some(first) != module.as_ref()),
                offset: module.is_some().then_some(Hex(located.offset)),
                module,
                source: source_line(located.frame.file.as_deref(), located.frame.line),
                callers: located.callers.into_iter().map(location).collect(),
                ..location(located.frame)
            }
        });
        found.clone()
    }

    /// Whether the call was made by a shared library that has no line information.
    pub fn is_in_library_without_source(&mut self, stack: u32) -> bool {
        let caller = self.native_frames(stack).first().and_then(|(module, _)| self.modules.get(module));
        let is_library = |module: &&ModuleRef| std::env::current_exe().is_ok_and(|program| program != module.path);
        caller.filter(is_library).is_some_and(|module| !self.symbolizer.has_source(module))
    }

    /// The functions at one return address, innermost first: several where they were inlined.
    pub fn sources(&mut self, module: u32, offset: u64) -> Vec<Source> {
        let Some(module) = self.modules.get(&module) else { return Vec::new() };
        let frames = self.symbolizer.frames(module, offset).into_iter();
        frames.map(|frame| Source { function: frame.function, file: frame.file, line: frame.line }).collect()
    }

    fn related(&mut self, place: &Place) -> Related {
        let location = self.locate(place.stack, &place.api);
        Related { label: place.label.clone(), location, api: place.api.clone(), call: place.call, stack: place.stack }
    }
}

fn location(frame: symbols::Frame) -> Location {
    Location {
        file: frame.file,
        line: frame.line,
        column: frame.column,
        function: frame.function,
        function_offset: frame.function_offset.map(Hex),
        ..Location::default()
    }
}

fn source_line(file: Option<&str>, line: Option<u32>) -> Option<String> {
    let (path, index) = (file?, line?.checked_sub(1)?);
    // Code compiled from `/dev/stdin` must not make us read the program's input.
    if !fs::metadata(path).ok()?.is_file() {
        return None;
    }
    let mut lines = BufReader::new(File::open(path).ok()?.take(MAX_SOURCE_BYTES)).split(b'\n');
    let line = lines.nth(index as usize)?.ok()?;
    Some(String::from_utf8_lossy(&line).trim_end().chars().take(MAX_SOURCE_LINE_CHARS).collect())
}
