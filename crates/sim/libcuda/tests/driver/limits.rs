use crate::client::{LIBRARY_FOLDER, client, succeed};
use std::process::Command;

/// What the program printed before it met a limit, and the limit.
fn meet_limit(mut command: Command) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = command.env("CULPRIT_SIM_LIMIT_FILE", file.path()).output().unwrap();
    let limit = std::fs::read_to_string(file).unwrap();
    assert_eq!(output.status.code(), Some(125), "{output:?}");
    assert_eq!(String::from_utf8(output.stderr).unwrap(), format!("culprit: {limit}"));
    assert!(limit.starts_with("the simulator cannot run ") && limit.lines().count() == 1, "{limit}");
    (String::from_utf8(output.stdout).unwrap(), limit)
}

#[test]
fn what_is_not_simulated_is_named() {
    let Some(client) = client() else { return };
    let (printed, limit) = meet_limit(client.command("texture"));
    assert!(printed == "so far" && limit.contains("texture") && limit.contains("kernel `sample`"), "{limit}");
    assert!(meet_limit(client.command("array")).1.contains("cuArrayGetPlane"));
    assert!(meet_limit(client.command("export-table")).1.contains("-cudart shared"));
}

#[test]
fn machine_code_is_a_limit_only_once_it_is_launched() {
    let Some(client) = client() else { return };
    client.compile("machine-code", &["-fatbin", "-gencode=arch=compute_80,code=sm_80"]);
    assert_eq!(succeed(&mut client.with_image("machine-code", "nothing")), "1");
    let (_, limit) = meet_limit(client.with_image("machine-code", "trap"));
    assert!(limit.contains("kernel `stop`, which has machine code but no PTX"), "{limit}");
}

/// Some clients resolve every call when they start, and give up if one is missing.
#[test]
fn every_call_in_the_header_is_exported() {
    let Some(client) = client() else { return };
    let exported =
        succeed(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(LIBRARY_FOLDER.join("libcuda.so")));
    for variant in ["-DPLAIN", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM", "-D__CUDA_API_VERSION_INTERNAL"] {
        let header = succeed(Command::new("gcc").args(["-E", "-P", variant]).arg(client.header("cuda.h")));
        let header = header.replace("inline CUresult", "");
        let declared = header.split("CUresult ").filter_map(|rest| Some(rest.trim_start().split_once('(')?.0.trim()));
        let calls: Vec<_> = declared.filter(|name| name.starts_with("cu") && !name.contains(' ')).collect();
        let missing: Vec<_> = calls.iter().filter(|&call| !exported.lines().any(|name| name == *call)).collect();
        assert!(calls.len() > 400 && missing.is_empty(), "{} calls, without {missing:?}", calls.len());
    }
}

#[test]
fn a_small_address_space_is_enough_and_a_tiny_one_is_a_limit() {
    let Some(client) = client() else { return };
    let limited = |limit: &str| {
        let mut command = Command::new("prlimit");
        command.arg(limit).arg(client.path("client")).arg(client.path("kernels")).arg("past-end");
        command.env("LD_LIBRARY_PATH", &*LIBRARY_FOLDER).env_remove("CUDA_VISIBLE_DEVICES");
        command
    };
    assert_eq!(succeed(&mut limited("--as=17000000000")), "0 0 1");
    assert!(meet_limit(limited("--fsize=1000000")).1.contains("ulimit"));
}
