//! A module's function symbols.

use object::{Object, ObjectSymbol, SymbolKind};

use crate::elf::{Bytes, Elf};

pub(crate) struct Symbol {
    pub address: u64,
    size: u64,
    is_global: bool,
    name: Bytes,
}

impl Symbol {
    /// Still mangled.
    pub fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default()
    }
}

/// Sorted by address.
pub(crate) struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    pub fn new<'a>(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        let mut symbols = Vec::new();
        for elf in files {
            let Some(file) = elf.parse() else { continue };
            let all = file.symbols().chain(file.dynamic_symbols());
            let functions = all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
            symbols.extend(functions.filter(|symbol| symbol.size() > 0).filter_map(|symbol| {
                let name = elf.share(symbol.name_bytes().ok()?)?;
                Some(Symbol { address: symbol.address(), size: symbol.size(), is_global: symbol.is_global(), name })
            }));
        }
        symbols.sort_unstable_by_key(|symbol| (symbol.address, symbol.is_global));
        Self(symbols)
    }

    /// In a stripped library the nearest symbol is usually another function, so its size must cover the address.
    pub fn covering(&self, address: u64) -> Option<&Symbol> {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.address <= address)];
        before.last().filter(|symbol| address - symbol.address < symbol.size)
    }

    /// The function that another unit means by `name`. Linking makes hidden functions local, so a local one counts
    /// if it is the only one.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let named: Vec<_> = self.0.iter().filter(|symbol| symbol.name.bytes() == name.as_bytes()).collect();
        let only = named.first().filter(|first| named.iter().all(|symbol| symbol.address == first.address));
        named.iter().find(|symbol| symbol.is_global).or(only).map(|symbol| symbol.address)
    }
}
