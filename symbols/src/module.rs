//! One executable or library. Each part of it is parsed when first needed.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use addr2line::Context;
use gimli::{Dwarf, UnitSectionOffset};

use crate::call_sites::UnitCalls;
use crate::elf::{Bytes, Elf};
use crate::names::demangle;
use crate::ownership::is_system_module;
use crate::symbol_table::SymbolTable;
use crate::{Frame, ModuleRef};

/// A module whose file is missing or was rebuilt has neither symbols nor lines.
#[derive(Default)]
pub(crate) struct Module {
    binary: Option<Elf>,
    /// The binary itself or a separate file; none without DWARF.
    debug: Option<Elf>,
    symbols: OnceCell<SymbolTable>,
    dwarf: OnceCell<Option<Context<Bytes>>>,
    calls: RefCell<HashMap<UnitSectionOffset, Arc<UnitCalls>>>,
}

impl Module {
    pub fn open(module: &ModuleRef) -> Self {
        let Some(binary) = Elf::open(&module.path, &module.build_id) else { return Self::default() };
        // No finding is placed in a system library, and inflating libc's debug file takes 90 ms.
        let separate = || (!is_system_module(&module.path)).then(|| binary.separate_debug_file(&module.path))?;
        let debug = if binary.has_dwarf() { Some(binary.clone()) } else { separate() };
        Self { binary: Some(binary), debug, ..Self::default() }
    }

    pub fn has_source(&self) -> bool {
        self.debug.is_some()
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let separate = self.debug.iter().filter(|_| !self.binary.as_ref().is_some_and(Elf::has_dwarf));
            SymbolTable::new(self.binary.iter().chain(separate))
        })
    }

    fn dwarf(&self) -> Option<&Context<Bytes>> {
        let load = || {
            let debug = self.debug.as_ref()?;
            Context::from_dwarf(Dwarf::load(|id| Ok::<_, ()>(debug.section(id.name()))).ok()?).ok()
        };
        self.dwarf.get_or_init(load).as_ref()
    }

    /// The call sites of the compilation unit that holds `address`.
    pub fn calls_around(&self, address: u64) -> Option<Arc<UnitCalls>> {
        let unit = self.dwarf()?.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut calls = self.calls.borrow_mut();
        let read = || Arc::new(UnitCalls::read(unit).unwrap_or_default());
        Some(calls.entry(unit.header.offset()).or_insert_with(read).clone())
    }

    pub fn frames(&self, return_address: u64) -> Vec<Frame> {
        let call = return_address.saturating_sub(1);
        let mut frames = self.source_frames(call);
        let mut outermost = frames.pop().unwrap_or_default();
        // DWARF gives a static function no mangled name, and so no namespace.
        if let Some(symbol) = self.symbols().covering(call).filter(|symbol| !symbol.name().is_empty()) {
            outermost.function = Some(demangle(symbol.name()));
            // The cold part of a split function is elsewhere, so an offset into it would mislead.
            outermost.function_offset = (!symbol.name().contains(".cold")).then(|| return_address - symbol.address);
        }
        frames.push(outermost);
        frames
    }

    fn source_frames(&self, address: u64) -> Vec<Frame> {
        let Some(Ok(mut found)) = self.dwarf().map(|dwarf| dwarf.find_frames(address).skip_all_loads()) else {
            return Vec::new();
        };
        std::iter::from_fn(|| found.next().ok()?)
            .map(|frame| {
                let location = frame.location.as_ref();
                Frame {
                    function: frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?))),
                    function_offset: None,
                    file: location.and_then(|location| location.file).map(tidy_path),
                    line: location.and_then(|location| location.line).filter(|&line| line != 0),
                    column: location.and_then(|location| location.column).filter(|&column| column != 0),
                }
            })
            .collect()
    }
}

/// Removes `.`, `..` and doubled separators, unless a symbolic link makes that name another file.
fn tidy_path(file: &str) -> String {
    let mut tidy = PathBuf::new();
    for component in Path::new(file).components() {
        if component == Component::ParentDir && tidy.file_name().is_some() && !tidy.is_symlink() {
            tidy.pop();
        } else {
            tidy.push(component);
        }
    }
    tidy.to_string_lossy().into_owned()
}
