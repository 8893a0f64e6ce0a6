//! The generated tables, parsed on first use so that a process without CUDA never pays for them.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::arch::ArgumentPlacer;
use crate::{Function, Kind, Layer, Param};

static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let rows = rows(include_str!("../tables/functions.txt"));
    (0..).zip(rows).map(|(index, row)| parse_function(index, row).expect("the table is well formed")).collect()
});

/// The generator keeps the signatures of a symbol together.
static BY_SYMBOL: LazyLock<HashMap<&[u8], &[Function]>> = LazyLock::new(|| {
    functions().chunk_by(|a, b| a.symbol == b.symbol).map(|rows| (rows[0].symbol.as_bytes(), rows)).collect()
});

static STATUS_NAMES: LazyLock<HashMap<(Layer, u32), &str>> = LazyLock::new(|| {
    let rows = rows(include_str!("../tables/statuses.txt"));
    rows.map(|row| parse_status(row).expect("the table is well formed")).collect()
});

/// Every known entry point of the driver and of the runtimes.
pub fn functions() -> &'static [Function] {
    &FUNCTIONS
}

/// The name of a status, such as `cudaErrorInvalidValue` or `CUDA_ERROR_INVALID_VALUE`.
pub fn status_name(layer: Layer, code: u32) -> Option<&'static str> {
    STATUS_NAMES.get(&(layer, code)).copied()
}

/// What `symbol` is in the driver, or in the runtime of version `major`.
pub(crate) fn lookup(symbol: &[u8], layer: Layer, major: u32) -> Option<&'static Function> {
    let mut signatures = BY_SYMBOL.get(symbol)?.iter().filter(|function| function.layer == layer);
    signatures.find(|function| layer == Layer::Driver || function.majors.contains(&major))
}

pub(crate) fn has_runtime(major: u32) -> bool {
    functions().iter().any(|function| function.layer == Layer::Runtime && function.majors.contains(&major))
}

fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.starts_with('#'))
}

fn parse_status(row: &'static str) -> Option<((Layer, u32), &'static str)> {
    let mut columns = row.split(' ');
    Some(((parse_layer(columns.next()?)?, columns.next()?.parse().ok()?), columns.next()?))
}

fn parse_function(index: u16, row: &'static str) -> Option<Function> {
    let mut columns = row.split(' ');
    let layer = parse_layer(columns.next()?)?;
    let (first_major, last_major) = columns.next()?.split_once('-')?;
    let bookkeeping = columns.next()? == "bookkeeping";
    let symbol = columns.next()?;
    let mut placer = ArgumentPlacer::default();
    let params = columns.map(|column| parse_param(column, &mut placer)).collect::<Option<Vec<_>>>()?;

    let per_thread = symbol.strip_suffix("_ptds").or_else(|| symbol.strip_suffix("_ptsz"));
    let stem = per_thread.unwrap_or(symbol);
    let versioned = stem.rsplit_once("_v").and_then(|(name, version)| Some((name, version.parse().ok()?)));
    let (name, version) = versioned.unwrap_or((stem, 1));
    Some(Function {
        index,
        symbol,
        name,
        version,
        layer,
        majors: first_major.parse().ok()?..=last_major.parse().ok()?,
        per_thread_stream: per_thread.is_some(),
        bookkeeping,
        stream_word: params.iter().rfind(|param| param.kind == Kind::Stream).map(|param| param.word),
        params: params.leak(),
        stack_words: placer.stack_words(),
    })
}

fn parse_param(column: &'static str, placer: &mut ArgumentPlacer) -> Option<Param> {
    let (name, kinds) = column.split_once(':')?;
    let (kind, output) = match kinds.split_once('>') {
        Some((kind, output)) => (kind, Some(parse_kind(output)?.0)),
        None => (kinds, None),
    };
    let (kind, bytes) = parse_kind(kind)?;
    let (word, words) = placer.place(kind, bytes)?;
    Some(Param { name, kind, word, words, output })
}

/// A kind, and the size of its values in bytes.
fn parse_kind(text: &str) -> Option<(Kind, usize)> {
    Some(match text {
        "i32" => (Kind::I32, 4),
        "u32" => (Kind::U32, 4),
        "i64" => (Kind::I64, 8),
        "u64" => (Kind::U64, 8),
        "size" => (Kind::Size, 8),
        "pointer" => (Kind::Pointer, 8),
        "handle" => (Kind::Handle, 8),
        "stream" => (Kind::Stream, 8),
        "float" => (Kind::Float, 4),
        "dim3" => (Kind::Dim3, 12),
        _ => (Kind::Struct, text.strip_prefix("struct")?.parse().ok()?),
    })
}

fn parse_layer(text: &str) -> Option<Layer> {
    match text {
        "driver" => Some(Layer::Driver),
        "runtime" => Some(Layer::Runtime),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runtime(symbol: &str, major: u32) -> &'static Function {
        lookup(symbol.as_bytes(), Layer::Runtime, major).unwrap()
    }

    fn places(function: &Function) -> Vec<(u8, u8)> {
        function.params.iter().map(|param| (param.word, param.words)).collect()
    }

    #[test]
    fn suffixes_give_the_version_and_the_stream_flavour() {
        let function = lookup(b"cuMemcpyHtoD_v2_ptds", Layer::Driver, 0).unwrap();
        assert_eq!((function.name, function.version, function.per_thread_stream), ("cuMemcpyHtoD", 2, true));
        assert_eq!(&functions()[usize::from(function.index)], function);
        let function = runtime("cudaMalloc", 11);
        assert_eq!((function.name, function.version, function.per_thread_stream), ("cudaMalloc", 1, false));
    }

    #[test]
    fn a_symbol_has_the_signature_of_its_runtime() {
        assert_eq!(runtime("cudaMemPrefetchAsync", 12).params[2].kind, Kind::I32);
        assert_eq!(runtime("cudaMemPrefetchAsync", 13).params[2].kind, Kind::Struct);
        assert_eq!(lookup(b"cudaMemPrefetchAsync", Layer::Runtime, 14), None);
    }

    #[test]
    fn small_structs_take_registers_and_large_ones_the_stack() {
        assert_eq!(places(runtime("cudaMemPrefetchAsync", 13)), [(0, 1), (1, 1), (2, 1), (3, 1), (4, 1)]);
        assert_eq!(places(runtime("cudaLaunchKernel", 13)), [(0, 1), (1, 2), (3, 2), (5, 1), (6, 1), (7, 1)]);
        assert_eq!(places(runtime("cudaMemset3DAsync", 13)), [(6, 4), (0, 1), (10, 3), (1, 1)]);
    }

    #[test]
    fn only_single_written_values_are_outputs() {
        assert_eq!(runtime("cudaMalloc", 13).params[0].output, Some(Kind::Pointer));
        assert_eq!(runtime("cudaStreamCreate", 13).params[0].output, Some(Kind::Stream));
        assert_eq!(runtime("cudaLaunchKernel", 13).param("args").unwrap().output, None);
        assert_eq!(runtime("cudaGraphGetNodes", 13).param("nodes").unwrap().output, None);
    }

    #[test]
    fn statuses_are_named_by_layer() {
        assert_eq!(status_name(Layer::Runtime, 2), Some("cudaErrorMemoryAllocation"));
        assert_eq!(status_name(Layer::Driver, 2), Some("CUDA_ERROR_OUT_OF_MEMORY"));
        assert_eq!(status_name(Layer::Driver, 123_456), None);
    }
}
