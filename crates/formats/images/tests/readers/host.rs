//! Symbols, lines and device code in host programs.

use crate::support::{compile_to, line_of};
use culprit_images::host::HostObject;
use culprit_images::{Error, fatbin};
use std::path::Path;
use std::process::Command;

const SOURCE: &str = include_str!("../programs/launch.cu");

/// Builds and runs the program, which prints three return addresses and those of two kernels' wrappers.
fn addresses(program: &Path, options: &[&str]) -> Option<[u64; 5]> {
    compile_to(program, "launch.cu", &[&["-arch=sm_80", "-Xcompiler=-fPIE,-pie"], options].concat())?;
    let output = String::from_utf8(Command::new(program).output().unwrap().stdout).unwrap();
    Some(output.lines().map(|line| u64::from_str_radix(line, 16).unwrap()).collect::<Vec<_>>().try_into().unwrap())
}

fn run(tool: &str, arguments: &[&str], folder: &Path) {
    assert!(Command::new(tool).args(arguments).current_dir(folder).status().unwrap().success());
}

#[test]
fn debug_information_gives_lines_and_inlining() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let Some([first, second, _, plain, generic]) = addresses(&program, &["-g"]) else { return };
    let check = || {
        let object = HostObject::open(&program).unwrap();
        let stack = |address: u64| {
            object
                .frames(address - 1)
                .into_iter()
                .map(|frame| (frame.name, frame.line, frame.inlined))
                .collect::<Vec<_>>()
        };
        assert_eq!(stack(first), [("main".to_owned(), line_of(SOURCE, "first"), false)]);
        assert_eq!(
            stack(second),
            [
                ("inlined".to_owned(), line_of(SOURCE, "inlined"), true),
                ("main".to_owned(), line_of(SOURCE, "second"), false)
            ]
        );
        assert_eq!(object.frames(plain)[0].name, "plain(float*, int)");
        assert!(object.frames(generic).iter().any(|frame| frame.name.contains("generic<float>")));
    };
    check();
    run("objcopy", &["--only-keep-debug", "--compress-debug-sections", "program", "program.debug"], folder.path());
    run("objcopy", &["--strip-all", "--add-gnu-debuglink=program.debug", "program"], folder.path());
    check();
    std::fs::remove_file(folder.path().join("program.debug")).unwrap();
    assert_eq!(HostObject::open(&program).unwrap().frames(first), []);
}

#[test]
fn symbols_alone_give_the_function_and_which_call_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let Some([first, second, third, ..]) = addresses(&program, &[]) else { return };
    let object = HostObject::open(&program).unwrap();
    let frame = object.frames(first - 1).remove(0);
    assert_eq!((frame.name.as_str(), frame.line), ("main", None));
    assert_eq!(
        [first, second, third].map(|address| object.call_ordinal(address).map(|it| (it.number, it.of))),
        [Some((1, 3)), Some((2, 3)), Some((3, 3))]
    );
    assert_eq!(object.call_ordinal(first + 1), None);
    let fatbins = fatbin::in_host_file(object.bytes()).unwrap();
    assert!(fatbins.iter().flatten().any(|entry| entry.kind == fatbin::Kind::Ptx && entry.architecture.sm == 80));
}

#[test]
#[cfg(target_os = "linux")]
fn rust_names_are_demangled() {
    let program = std::env::current_exe().unwrap();
    // The first mapping is the start of the program, so its address is the load bias.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let own = maps.lines().find(|line| line.ends_with(program.to_str().unwrap())).unwrap();
    let bias = u64::from_str_radix(own.split('-').next().unwrap(), 16).unwrap();
    let object = HostObject::open(program).unwrap();
    let frame = object.frames(rust_names_are_demangled as fn() as usize as u64 - bias).pop().unwrap();
    assert_eq!(frame.name, "readers::host::rust_names_are_demangled");
    assert!(fatbin::in_host_file(object.bytes()).unwrap().is_empty());
}

#[test]
fn other_files_are_refused() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert!(matches!(HostObject::open(folder), Err(Error::Io(_))));
    assert!(matches!(HostObject::open(folder.join("Cargo.toml")), Err(Error::WrongFormat { .. })));
}
