use crate::client::{Client, client, succeed};
use culprit_images::dump::{Dump, Exception, Fault, LaneAddress};
use culprit_images::sass::{AccessKind, Space};
use std::process::{Command, Stdio};
use std::time::Duration;

const KERNELS: &str = include_str!("../programs/kernels.cu");

fn line_marked(mark: &str) -> Option<u32> {
    KERNELS.lines().position(|line| line.ends_with(&format!("// {mark}"))).map(|index| index as u32 + 1)
}

fn dump(client: &Client, scene: &str, code: u32) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dump");
    assert_eq!(succeed(client.command(scene).arg(&path)), format!("{code} {code} 0"), "{scene}");
    std::fs::read(path).unwrap()
}

fn fault(client: &Client, scene: &str, code: u32) -> Fault {
    Dump::parse(&dump(client, scene, code)).unwrap().faults().remove(0)
}

#[test]
fn what_a_card_lets_pass_does_not_fault() {
    let Some(client) = client() else { return };
    for scene in ["past-end", "freed-small", "peer", "big-stack"] {
        assert_eq!(client.play(scene), "0 0 1", "{scene}");
    }
}

#[test]
fn a_fault_has_the_cards_code_sticks_and_stops_later_work() {
    let Some(client) = client() else { return };
    let illegal = ["wild", "before", "null", "host", "freed-large", "no-peer", "small-stack", "shared"];
    let others = [("misaligned", 716), ("assert", 710), ("trap", 719)];
    for (scene, code) in illegal.map(|scene| (scene, 700)).into_iter().chain(others) {
        assert_eq!(client.play(scene), format!("{code} {code} 0"), "{scene}");
    }
    assert_eq!([client.play("callback-after-fault"), client.play("fault-without-a-wait")], ["719", "719"]);
    let said = String::from_utf8(client.command("assert").output().unwrap().stderr).unwrap();
    assert!(said.contains("block: [0,0,0], thread: [6,0,0] Assertion `threadIdx.x < allowed` failed.\n"), "{said}");
}

#[test]
fn a_dump_has_the_thread_the_address_and_the_inline_chain() {
    let Some(client) = client() else { return };
    let bytes = dump(client, "wild", 700);
    let dump = Dump::parse(&bytes).unwrap();
    assert!(dump.is_simulated() && dump.devices()[0].name.contains("simulated"));
    let fault = dump.faults().remove(0);
    assert!(fault.observed && !fault.stack_overflow);
    assert_eq!(
        (fault.exception, fault.kernel.as_deref(), fault.parameters.len()),
        (Exception::IllegalAddress, Some("store"), 3)
    );
    let frames: Vec<_> = fault.frames.iter().map(|frame| (&*frame.function, frame.line, frame.inlined)).collect();
    assert_eq!(frames, [("_Z3putPili", line_marked("store"), true), ("store", line_marked("caller"), false)]);

    let (grid, access) = (fault.grid.unwrap(), fault.access.unwrap());
    let array = u64::from_le_bytes(*grid.parameter_bytes.unwrap().first_chunk().unwrap());
    assert_eq!((grid.grid_dim, grid.block_dim), ([3, 1, 1], [40, 1, 1]));
    assert_eq!(
        (access.kind, access.space, access.bytes, access.origin),
        (AccessKind::Write, Space::Global, 4, Some(0))
    );
    assert_eq!(access.addresses, [LaneAddress { block: [2, 0, 0], thread: [39, 0, 0], address: array + (4 << 20) }]);

    for end in 0..bytes.len() {
        assert!(Dump::parse(&bytes[..end]).is_err(), "{end}");
    }
}

#[test]
fn a_dump_tells_the_other_faults_apart() {
    let Some(client) = client() else { return };
    let failed = fault(client, "assert", 710);
    let assertion = failed.assertion.unwrap();
    assert_eq!((assertion.text.as_deref(), assertion.line), (Some("threadIdx.x < allowed"), line_marked("assert")));
    assert_eq!((failed.thread, failed.threads, failed.frames[0].line), (Some([5, 0, 0]), 3, line_marked("assert")));

    let shared = fault(client, "shared", 700);
    assert_eq!((shared.exception, shared.frames[0].line), (Exception::OutOfRange, line_marked("shared")));
    assert_eq!(shared.access.unwrap().space, Space::Shared);
    assert!(fault(client, "small-stack", 700).stack_overflow);
    assert_eq!(fault(client, "trap", 719).exception, Exception::Trap);
    assert_eq!(fault(client, "deadlock", 719).exception, Exception::Deadlock);
    assert_eq!(fault(client, "misaligned", 716).exception, Exception::Misaligned);
}

#[test]
fn the_error_stays_hidden_until_the_dump_is_taken() {
    let Some(client) = client() else { return };
    let pipe = client.path("pipe");
    succeed(Command::new("mkfifo").arg(&pipe));
    let mut child = client.command("null").arg(&pipe).stdout(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(child.try_wait().unwrap(), None);
    assert!(Dump::recognises(&std::fs::read(pipe).unwrap()[..20]));
    assert_eq!(child.wait_with_output().unwrap().stdout, b"700 700 0");
}
