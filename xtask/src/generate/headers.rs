//! Preprocesses and parses one toolkit's headers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use lang_c::ast::TranslationUnit;
use lang_c::driver::{self, Config};

/// What nvcc's generated code calls to announce kernels and variables.
pub const BOOKKEEPING: [&str; 4] =
    ["__cudaRegisterFunction", "__cudaRegisterVar", "__cudaRegisterManagedVar", "__cudaGetKernel"];

/// What `<<<>>>` calls in newer toolkits.
const LAUNCHERS: [&str; 2] = ["__cudaLaunchKernel", "__cudaLaunchKernel_ptsz"];

/// Each shows different symbols: the current ones, their per-thread forms, and the old versions still exported.
const MODES: [Option<&str>; 3] =
    [None, Some("-DCUDA_API_PER_THREAD_DEFAULT_STREAM"), Some("-D__CUDA_API_VERSION_INTERNAL")];

/// The graphics headers that the interop headers include. `PRELUDE` has the few types that they need from them.
const FOREIGN_HEADERS: [&str; 4] = ["GL/gl.h", "EGL/egl.h", "EGL/eglext.h", "vdpau/vdpau.h"];

const PRELUDE: &str = "
    typedef unsigned GLuint, GLenum, VdpDevice, VdpVideoSurface, VdpOutputSurface;
    typedef int EGLint, VdpGetProcAddress(void);
    typedef void *EGLImageKHR, *EGLStreamKHR, *EGLSyncKHR;
    #include <cuda.h>
    #include <cudaGL.h>
    #include <cudaEGL.h>
    #include <cudaVDPAU.h>
    #include <cuda_runtime_api.h>
    #include <cuda_gl_interop.h>
    #include <cuda_egl_interop.h>
    #include <cuda_vdpau_interop.h>
    /* The profiler's headers are in a package of their own. */
    CUresult cuProfilerStart(void), cuProfilerStop(void);
    cudaError_t cudaProfilerStart(void), cudaProfilerStop(void);
";

/// The headers of CUDA `major`, once for each of `MODES`.
pub fn parse(root: &Path, major: u32) -> Result<Vec<TranslationUnit>> {
    let include = toolkit(root, major)?.join("include");
    let scratch = tempfile::tempdir()?;
    for header in FOREIGN_HEADERS {
        let path = scratch.path().join(header);
        fs::create_dir_all(path.parent().unwrap_or(scratch.path()))?;
        fs::write(path, "")?;
    }
    let source = scratch.path().join("all.c");
    fs::write(&source, format!("{PRELUDE}{}", compiler_interface(&include)?))?;

    let parse_in = |mode: Option<&str>| {
        let mut config = Config::with_gcc();
        config.cpp_options.extend([&include, scratch.path()].map(|folder| format!("-I{}", folder.display())));
        config.cpp_options.extend(mode.map(String::from));
        // Later standards bring out `_Alignas` on fields, which the parser does not know.
        config.cpp_options.push("-std=gnu99".to_owned());
        driver::parse(&config, &source).map(|parsed| parsed.unit).map_err(|error| anyhow!("{error}"))
    };
    MODES.into_iter().map(parse_in).collect()
}

fn toolkit(root: &Path, major: u32) -> Result<PathBuf> {
    let mut command = Command::new(root.join("fixtures/toolchain"));
    let output = command.arg(major.to_string()).stderr(Stdio::inherit()).output().context("fixtures/toolchain")?;
    ensure!(output.status.success(), "fixtures/toolchain failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// The declarations of the functions that only nvcc's code calls, cut out of headers that only nvcc can compile.
fn compiler_interface(include: &Path) -> Result<String> {
    let mut declarations = String::new();
    for header in ["crt/host_runtime.h", "crt/device_functions.h"] {
        let text = fs::read_to_string(include.join(header)).context(header)?;
        for symbol in BOOKKEEPING.iter().chain(&LAUNCHERS) {
            let Some((before, after)) = text.split_once(&format!("CUDARTAPI {symbol}(")) else { continue };
            let result = before.split_whitespace().next_back().context("a declaration has no result type")?;
            let (params, _) = after.split_once(';').context("a declaration has no end")?;
            declarations += &format!("{result} {symbol}({params};\n");
        }
    }
    Ok(declarations)
}
