//! Reads who calls whom from a unit's DWARF: `DW_TAG_call_site`, and the GNU form that came before it.

use std::collections::HashMap;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, UnitOffset, UnitRef, constants as dw};

use crate::elf::Bytes;

type Entry = DebuggingInformationEntry<Bytes>;

/// Bounds the walk from a definition to its declaration, which damaged data could make circular.
const MAX_LINKS: usize = 4;

#[derive(Clone)]
pub(crate) enum Callee {
    /// The entry point of a function in the same unit.
    Defined(u64),
    /// The symbol of a function elsewhere.
    Declared(String),
    /// An indirect call.
    Unknown,
}

#[derive(Default)]
pub(crate) struct UnitCalls {
    /// By return address.
    pub calls: HashMap<u64, Callee>,
    /// By the entry point of the function that makes them. Each has an address that reads like a return address.
    pub tail_calls: HashMap<u64, Vec<(u64, Callee)>>,
}

struct Site {
    return_address: u64,
    origin: Option<UnitOffset>,
    /// For a tail call, the entry point of the function that makes it.
    tail_of: Option<u64>,
}

impl UnitCalls {
    pub fn read(unit: UnitRef<Bytes>) -> gimli::Result<Self> {
        let mut entry_points = HashMap::new();
        let mut sites = Vec::new();
        // A local class's methods and lambdas nest inside their function.
        let mut enclosing: Vec<(isize, Option<u64>)> = Vec::new();
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            while enclosing.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            match entry.tag() {
                dw::DW_TAG_subprogram => {
                    // The linker leaves address 0 on a copy that it discards.
                    let start = unit.die_ranges(entry)?.next()?.map(|range| range.begin).filter(|&start| start != 0);
                    enclosing.push((entry.depth(), start));
                    if let Some(start) = start {
                        entry_points.insert(entry.offset(), start);
                        if let Some(declaration) = declaration_of(entry) {
                            entry_points.entry(declaration).or_insert(start);
                        }
                    }
                }
                dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => {
                    sites.extend(read_site(unit, entry, enclosing.last().and_then(|&(_, start)| start)));
                }
                _ => {}
            }
        }

        let mut found = Self::default();
        for site in sites {
            let callee = site.origin.and_then(|origin| match entry_points.get(&origin) {
                Some(&start) => Some(Callee::Defined(start)),
                None => symbol_name(unit, origin).map(Callee::Declared),
            });
            let callee = callee.unwrap_or(Callee::Unknown);
            if let Some(function) = site.tail_of {
                found.tail_calls.entry(function).or_default().push((site.return_address, callee));
            } else {
                found.calls.insert(site.return_address, callee);
            }
        }
        Ok(found)
    }
}

fn read_site(unit: UnitRef<Bytes>, entry: &Entry, function: Option<u64>) -> Option<Site> {
    let address = |name| unit.attr_address(entry.attr_value(name)?).ok()?;
    let return_address = address(dw::DW_AT_call_return_pc)
        .or_else(|| address(dw::DW_AT_low_pc))
        .or_else(|| address(dw::DW_AT_call_pc)?.checked_add(1))?;
    let is_tail = entry.has_attr(dw::DW_AT_call_tail_call) || entry.has_attr(dw::DW_AT_GNU_tail_call);
    let origin = reference(entry, [dw::DW_AT_call_origin, dw::DW_AT_abstract_origin]);
    Some(Site { return_address, origin, tail_of: function.filter(|_| is_tail) })
}

fn reference(entry: &Entry, names: [DwAt; 2]) -> Option<UnitOffset> {
    names.into_iter().find_map(|name| match entry.attr_value(name)? {
        AttributeValue::UnitRef(offset) => Some(offset),
        _ => None,
    })
}

fn declaration_of(entry: &Entry) -> Option<UnitOffset> {
    reference(entry, [dw::DW_AT_abstract_origin, dw::DW_AT_specification])
}

fn symbol_name(unit: UnitRef<Bytes>, function: UnitOffset) -> Option<String> {
    let chain = std::iter::successors(unit.entry(function).ok(), |entry| unit.entry(declaration_of(entry)?).ok());
    let chain: Vec<_> = chain.take(MAX_LINKS).collect();
    let name = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name]
        .into_iter()
        .find_map(|name| chain.iter().find_map(|entry| entry.attr_value(name)))?;
    Some(String::from_utf8_lossy(&unit.attr_string(name).ok()?).into_owned())
}
