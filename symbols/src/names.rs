//! Function names, from the linker's form to the programmer's.

use cpp_demangle::{DemangleOptions, Symbol};

/// The name without return type, parameters or a clone's suffix. What is not a C++ symbol comes back as it is.
pub fn demangle(symbol: &str) -> String {
    let symbol = without_clone_suffix(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    // Without the prefix test, a C function named `f` would be read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.to_owned())
}

/// Drops `.cold`, `.constprop.0` and the like.
pub(crate) fn without_clone_suffix(symbol: &str) -> &str {
    let is_clone = |(name, _): &(&str, &str)| !name.is_empty() && !name.contains('<');
    symbol.split_once('.').filter(is_clone).map_or(symbol, |(name, _)| name)
}

/// `fill` for `solver::fill<float>`.
pub(crate) fn identifier(function: &str) -> &str {
    let qualified = function.split('<').next().unwrap_or(function);
    qualified.rsplit("::").next().unwrap_or(qualified)
}

/// A CUDA function's name without what the headers add to it: `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
pub(crate) fn api_name(symbol: &str) -> &str {
    let name = symbol.trim_start_matches('_');
    name.split('_')
        .next()
        .filter(|_| name.starts_with("cu"))
        .filter(|base| is_api_suffix(&name[base.len()..]))
        .unwrap_or(name)
}

fn is_api_suffix(suffix: &str) -> bool {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    suffix.split('_').skip(1).all(|part| matches!(part, "ptsz" | "ptds") || is_version(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn demangles_to_the_bare_name() {
        assert_eq!(demangle("_ZN6solver4fillIfEEvPT_.constprop.0"), "solver::fill<float>");
        assert_eq!(demangle("main.cold"), "main");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Z"), "_Z");
    }

    #[test]
    fn strips_only_what_the_headers_add() {
        assert_eq!(api_name("cuMemcpyHtoD_v2_ptds"), "cuMemcpyHtoD");
        assert_eq!(api_name("__cudaLaunchKernel_ptsz"), "cudaLaunchKernel");
        assert_eq!(api_name("cudaMalloc_checked"), "cudaMalloc_checked");
    }
}
