//! Tells the toolchain's and the system's code from the user's.

use std::path::Path;

use crate::names::{api_name, demangle, identifier};

const SYSTEM_LIBRARIES: &[&str] = &[
    "ld-linux",
    "libc.so",
    "libc-2.",
    "libpthread",
    "libdl.so",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgomp",
    "libffi",
    "libpython",
    "libcuda.so",
    "libcudart",
];
const SYSTEM_PREFIXES: &[&str] =
    &["/usr/include/", "/usr/lib/gcc/", "/usr/local/cuda", "/opt/cuda/include/", "/rustc/"];
/// Where headers of the toolkit, CCCL and the C++ library lie, wherever those are installed.
const HEADER_FOLDERS: &[&str] = &[
    "/include/c++/",
    "/include/crt/",
    "/include/cccl/",
    "/include/cuda/std/",
    "/include/cuda/__",
    "/libcudacxx/include/",
    "/thrust/",
    "/cub/",
    "-linux/include/",
    "/sysroot/usr/include/",
];
/// By name, since a user's own `include/cuda_utils.h` looks no different.
const TOOLKIT_HEADERS: &[&str] = &[
    "cuda.h",
    "cuda_runtime.h",
    "cuda_runtime_api.h",
    "cuda_device_runtime_api.h",
    "channel_descriptor.h",
    "driver_functions.h",
    "vector_types.h",
];

/// The C and C++ runtimes, CUDA itself and the Python interpreter: never the user's, even with debug information.
pub(crate) fn is_system_module(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_python = name.strip_prefix("python").is_some_and(|rest| rest.is_empty() || rest.starts_with(['2', '3']));
    is_python
        || SYSTEM_LIBRARIES.iter().any(|library| name.starts_with(library))
        || path.parent().is_some_and(|folder| folder.ends_with("lib-dynload"))
}

pub(crate) fn is_toolchain_file(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    let is_generated = name.ends_with(".stub.c") || name.contains(".cudafe1.") || name.starts_with('<');
    let is_header = !matches!(name.rsplit_once('.'), Some((_, "cu" | "c" | "cc" | "cpp" | "cxx")));
    let is_installed = SYSTEM_PREFIXES.iter().any(|prefix| file.starts_with(prefix))
        || HEADER_FOLDERS.iter().any(|folder| file.contains(folder));
    is_generated || TOOLKIT_HEADERS.contains(&name) || (is_header && is_installed)
}

/// If `function` is a launch stub, the identifier of its kernel.
pub(crate) fn kernel_of_stub(function: &str) -> Option<String> {
    let name = identifier(function);
    let kernel = name.strip_prefix("__wrapper__device_stub_").or_else(|| name.strip_prefix("__device_stub_"))?;
    Some(identifier(&demangle(kernel)).to_owned())
}

/// Recognises by name the code that CUDA's headers and static runtime put between the user and `api`.
pub(crate) fn is_cuda_wrapper(function: &str, api: &str) -> bool {
    let name = function.split('<').next().unwrap_or(function);
    let looks_like_runtime = name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    let api = api_name(api);
    // Users name their own helpers `cudaSomething` too. The headers' overloads are templates, or forward to a
    // function with a longer name, as `cudaEventCreate` does; under a driver call it is the runtime itself.
    let is_overload = name != function || api.starts_with(name) || name == "cudaMallocHost" || !api.starts_with("cuda");
    (looks_like_runtime && is_overload)
        || ["__cuda", "libcudart_static_", "thrust::", "cub::", "cuda::std::"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_toolchains_files() {
        for file in [
            "/tmp/tmpxft_1-6_a.cudafe1.stub.c",
            "/env/nvidia/cu13/include/cuda_runtime.h",
            "/env/nvidia/cu13/include/crt/device_functions.h",
            "/src/third_party/thrust/system/cuda/detail/util.h",
            "/usr/include/c++/12/thread",
        ] {
            assert!(is_toolchain_file(file), "{file}");
        }
        for file in ["/src/include/cuda_utils.h", "/src/cuda/include/solver.cuh", "/src/thrust/sort.cu"] {
            assert!(!is_toolchain_file(file), "{file}");
        }
    }

    #[test]
    fn knows_system_modules() {
        assert!(is_system_module("/usr/bin/python3.12".as_ref()) && is_system_module("/lib/libc.so.6".as_ref()));
        assert!(!is_system_module("/src/python_ext.so".as_ref()) && !is_system_module("/lib/libcool.so".as_ref()));
    }

    #[test]
    fn knows_stubs_and_wrappers() {
        assert_eq!(kernel_of_stub("__device_stub__ZN6solver4fillIfEEvPT_").as_deref(), Some("fill"));
        assert_eq!(kernel_of_stub("solver::__wrapper__device_stub_fill<float>").as_deref(), Some("fill"));
        assert!(is_cuda_wrapper("cudaMalloc<float>", "cudaMalloc"));
        assert!(!is_cuda_wrapper("cudaMallocChecked", "cudaMalloc"));
    }
}
