//! The ways in which a program can hold NVIDIA's runtime.

use crate::support::*;
use std::path::PathBuf;
use std::process::Command;

/// Links the saxpy program, which is compiled only once.
fn saxpy(toolkit: &Toolkit, options: &[&str]) -> PathBuf {
    let object = toolkit.build("saxpy.o", &["-c", "saxpy.cu"]);
    toolkit.build("saxpy", &[&[object.to_str().unwrap(), "--no-device-link"], options].concat())
}

/// The folder that holds `liblibrary.so`.
fn library(toolkit: &Toolkit) -> String {
    // Without unique symbols, `dlclose` really unloads it.
    let path = toolkit.build("liblibrary.so", &["library.cu", "-shared", "-Xcompiler=-fPIC,-fno-gnu-unique"]);
    path.parent().unwrap().display().to_string()
}

#[test]
fn static_runtime() {
    let Some(toolkit) = Toolkit::find() else { return };
    for options in [&[][..], &["-Xcompiler=-no-pie"], &["-Xlinker=--gc-sections,-z,now"]] {
        assert_runs(saxpy(&toolkit, options));
    }
}

#[test]
fn a_profiled_program_keeps_its_own_hook() {
    let Some(toolkit) = Toolkit::find() else { return };
    let folder = tempfile::TempDir::new().unwrap();
    assert_ok(Command::new(saxpy(&toolkit, &["-Xcompiler=-pg"])).current_dir(&folder));
    assert!(folder.path().join("gmon.out").exists());
}

#[test]
fn shared_runtime_whether_or_not_nvidias_is_found() {
    let Some(toolkit) = Toolkit::find() else { return };
    let runtime = shared_runtime(&toolkit.root());
    let (link, folder) = (format!("-Xlinker={runtime}"), runtime.rsplit_once('/').unwrap().0);
    assert_runs(saxpy(&toolkit, &["-cudart=none", &link, "-Xlinker=-s"]));
    for tag in ["--enable-new-dtags", "--disable-new-dtags"] {
        assert_runs(saxpy(&toolkit, &["-cudart=none", &link, &format!("-Xlinker={tag},-rpath,{folder}")]));
    }
}

#[test]
fn a_stripped_static_program_is_told_what_to_do() {
    let Some(toolkit) = Toolkit::find() else { return };
    assert_beyond_simulator(saxpy(&toolkit, &["-Xlinker=-s"]), "-cudart shared");
}

#[test]
fn a_call_from_a_newer_release_is_named_as_a_limit() {
    let Some(toolkit) = Toolkit::find() else { return };
    let folder = tempfile::TempDir::new().unwrap();
    let (program, renamed) = (saxpy(&toolkit, &[]), folder.path().join("renamed"));
    let rename = "--redefine-sym=cudaMemset=cudaNotYetInvented";
    assert!(Command::new("objcopy").arg(rename).arg(program).arg(&renamed).status().unwrap().success());
    assert_beyond_simulator(renamed, "cudaNotYetInvented");
}

#[test]
fn relocatable_device_code() {
    let Some(toolkit) = Toolkit::find() else { return };
    assert_runs(toolkit.build("separate", &["-rdc=true", "separate_main.cu", "separate_part.cu"]));
}

#[test]
fn linked_library() {
    let Some(toolkit) = Toolkit::find() else { return };
    let folder = library(&toolkit);
    let (search, run_path) = (format!("-L{folder}"), format!("-Xlinker=-rpath,{folder}"));
    assert_runs(toolkit.build("links_library", &["links_library.cu", &search, "-llibrary", &run_path]));
}

#[test]
fn opened_library() {
    let Some(toolkit) = Toolkit::find() else { return };
    let run_path = format!("-Wl,--enable-new-dtags,-rpath,{}", library(&toolkit));
    assert_runs(build("gcc", "opens_library", &["opens_library.c", &run_path, "-ldl"]));
}

#[test]
fn python_opens_a_library_and_nvidias_runtime_by_path() {
    let Some(toolkit) = Toolkit::find() else { return };
    let script = "import ctypes, sys
assert ctypes.CDLL(sys.argv[1] + '/liblibrary.so').sum_below(10) == 45
address = ctypes.c_void_p()
assert ctypes.CDLL(sys.argv[2]).cudaMalloc(ctypes.byref(address), ctypes.c_size_t(4)) == 0 and address.value
print('ok')";
    assert_ok(Command::new("python3").args(["-c", script, &library(&toolkit), &shared_runtime(&toolkit.root())]));
}

#[test]
fn a_program_without_cuda_never_loads_the_driver() {
    let script = "grep -q libculprit_sim_libcudart /proc/$$/maps && ! grep -q sim_libcuda.so /proc/$$/maps && echo ok";
    assert_ok(Command::new("sh").args(["-c", script]));
}
