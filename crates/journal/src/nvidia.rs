//! NVIDIA's own libraries. Their kernels are never rewritten: users cannot change them, and some take minutes to compile.

/// How the names of a library's files and of its C functions begin, and what it is called.
const LIBRARIES: [(&str, &str); 26] = [
    ("cublas", "cuBLAS"),
    ("cudnn", "cuDNN"),
    ("cudss", "cuDSS"),
    ("cufft", "cuFFT"),
    ("cufile", "cuFile"),
    ("curand", "cuRAND"),
    ("cusolver", "cuSOLVER"),
    ("cusparse", "cuSPARSE"),
    ("cutensor", "cuTENSOR"),
    ("custatevec", "cuQuantum"),
    ("cudensitymat", "cuQuantum"),
    ("nccl", "NCCL"),
    ("nppi", "NPP"),
    ("npps", "NPP"),
    ("nppc", "NPP"),
    ("nvblas", "NVBLAS"),
    ("nvcomp", "nvCOMP"),
    ("nvcuvid", "the Video Codec SDK"),
    ("nvidia-encode", "the Video Codec SDK"),
    ("nvidia-opticalflow", "the Optical Flow SDK"),
    ("nvimgcodec", "nvImageCodec"),
    ("nvinfer", "TensorRT"),
    ("nvjpeg", "nvJPEG"),
    ("nvoptix", "OptiX"),
    ("nvshmem", "NVSHMEM"),
    ("nvtiff", "nvTIFF"),
];

/// The files of one library differ in what follows the start of their names. Anything else after it, as in
/// `libcublas_helpers.so`, makes the file somebody else's.
const PARTS: [&str; 32] = [
    "",
    "Lt",
    "Mp",
    "Mg",
    "w",
    "net",
    "2k",
    "al",
    "cc",
    "dei",
    "f",
    "g",
    "m",
    "st",
    "su",
    "tc",
    "_host",
    "_plugin",
    "_lean",
    "_dispatch",
    "_rdma",
    "_adv",
    "_cnn",
    "_ops",
    "_graph",
    "_heuristic",
    "_engines_precompiled",
    "_engines_runtime_compiled",
    "_engines_tensor_ir",
    "_adv_infer",
    "_cnn_infer",
    "_ops_infer",
];

/// The library that the shared object at this path is. Wheels add a hash to the name: `libcublas-a1b2c3d4.so.12`.
pub fn of_file(path: &str) -> Option<&'static str> {
    let stem = culprit_os::names::library_stem(path)?;
    let is_hash = |(_, hash): &(&str, &str)| hash.len() >= 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem = stem.rsplit_once('-').filter(is_hash).map_or(stem, |(stem, _)| stem).replace("_train", "_infer");
    let is_its = |start: &str| stem.strip_prefix(start).is_some_and(|rest| PARTS.contains(&rest));
    LIBRARIES.iter().find(|(start, _)| is_its(start)).map(|it| it.1)
}

pub fn is_library(name: &str) -> bool {
    LIBRARIES.iter().any(|(_, library)| *library == name)
}

/// The library that has a C function of this name, such as `cublasSgemm_v2`, for a program that links it statically.
pub fn of_function(symbol: &str) -> Option<&'static str> {
    let is_its =
        |start: &str| symbol.strip_prefix(start).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
    LIBRARIES.iter().find(|(start, _)| is_its(start)).map(|it| it.1)
}

/// Whether a kernel's name shows it to be a library's, as in a wheel that links those statically.
pub fn is_kernel(symbol: &str) -> bool {
    /// The libraries' kernels that have no C++ namespace start with one of these.
    const FAMILIES: [&str; 14] = [
        "volta_",
        "turing_",
        "ampere_",
        "hopper_",
        "sm75_",
        "sm80_",
        "sm86_",
        "sm89_",
        "sm90_",
        "sm100_",
        "sm120_",
        "nvjet_",
        "cutlass3x_",
        "trt_",
    ];
    // cuRAND's headers put its types into the names of anybody's kernels.
    let mut names = LIBRARIES.iter().map(|(start, _)| *start).filter(|start| *start != "curand");
    FAMILIES.iter().any(|family| symbol.starts_with(family)) || names.any(|name| symbol.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_by_its_whole_name() {
        let theirs = ["/a/libcublasLt.so.13", "libcusolver.so", "libcudnn_cnn_train.so.8", "libcufft-0a1b2c3d.so.11"];
        assert_eq!(theirs.map(of_file), ["cuBLAS", "cuSOLVER", "cuDNN", "cuFFT"].map(Some));
        assert_eq!(
            ["libcublas_helpers.so", "/libcublas.so/libmine.so", "cublas", "libtorch.so"].map(of_file),
            [None; 4]
        );
        let kernels =
            ["ampere_sgemm_128x64_nn", "_ZN5cudnn3ops6kernelEv", "_Z4drawP17curandStateXORWOW", "_ZN2at6native4fillEv"];
        assert_eq!(kernels.map(is_kernel), [true, true, false, false]);
        assert_eq!(["cusolverDnSpotrf", "curand_init", "cublas"].map(of_function), [Some("cuSOLVER"), None, None]);
    }
}
