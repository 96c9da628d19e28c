use crate::common::*;
use culprit_sim_interpreter::{FaultKind, Stop};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

static BUILDS: LazyLock<[Option<String>; 2]> = LazyLock::new(|| builds("tests/compiled/programs/cooperation.cu"));

#[test]
fn every_thread_gets_the_lock() {
    on_each_build(&*BUILDS, |device, module| {
        let (lock, count) = (device.zeroed(4), device.zeroed(4));
        device.run(module, "count_under_lock", line(20, 96), &[lock, count]).unwrap();
        assert_eq!(device.read::<u32>(count, 1), [20 * 96]);
    });
}

#[test]
fn threads_wait_for_later_lanes_warps_and_blocks() {
    on_each_build(&*BUILDS, |device, module| {
        let (turn, out) = (device.zeroed(4), device.zeroed(4 * 480));
        device.run(module, "pass_backwards", line(12, 40), &[turn, out]).unwrap();
        assert_eq!(device.read::<u32>(out, 480), (0..480).rev().collect::<Vec<_>>());
    });
}

#[test]
fn a_kernel_waits_for_the_host_or_another_stream() {
    on_each_build(&*BUILDS, |device, module| {
        for value in [1, 2] {
            let (flag, out) = (device.zeroed(1), device.zeroed(4));
            std::thread::scope(|scope| {
                scope.spawn(|| device.run(module, "wait_together", line(5, 64), &[flag, out]).unwrap());
                std::thread::sleep(Duration::from_millis(20));
                match value {
                    1 => device.flag(flag).store(1, SeqCst),
                    _ => device.run(module, "raise_flag", line(1, 1), &[flag]).unwrap(),
                }
            });
            assert_eq!(device.read::<u32>(out, 1), [5 * 64 * value]);
        }
    });
}

#[test]
fn a_grid_synchronises_only_when_launched_for_it() {
    on_each_build(&*BUILDS, |device, module| {
        let count = 132 * 64;
        let values = device.upload(&(0..count).collect::<Vec<u32>>());
        device.run(module, "rotate_grid", Shape { cooperative: true, ..line(132, 64) }, &[values, 3]).unwrap();
        assert_eq!(
            device.read::<u32>(values, count as usize),
            (0..count).map(|i| (i + 300) % count).collect::<Vec<_>>()
        );
        let plain = device.run(module, "rotate_grid", line(2, 64), &[values, 1]);
        assert!(
            matches!(&plain, Err(Stop::Fault(fault)) if matches!(fault.kind, FaultKind::Trap | FaultKind::Assert(_))),
            "{plain:?}"
        );
    });
}

fn check(name: &str, threads: u32, expected: impl Fn(u32) -> u32) {
    on_each_build(&*BUILDS, |device, module| {
        let out = device.zeroed(4 * threads as usize);
        device.run(module, name, line(1, threads), &[out]).unwrap();
        assert_eq!(device.read::<u32>(out, threads as usize), (0..threads).map(&expected).collect::<Vec<_>>());
    });
}

#[test]
fn a_shuffle_joins_lanes_in_different_calls() {
    check("meet_apart", 64, |i| if i % 2 == 1 { i } else { 20 * (i + 1) });
}

#[test]
fn a_barrier_does_not_wait_for_threads_that_left() {
    let stays = |i: &u32| !i.is_multiple_of(7) && i / 32 != 1;
    check("leave_early", 100, |i| if stays(&i) { (0..100).filter(stays).map(|i| i % 2).sum() } else { 0 });
}

#[test]
fn groups_span_parts_of_warps_and_several() {
    check("use_groups", 128, |i| (i / 64 * 64..).take(64).sum::<u32>() + (i | 7) + if i % 4 == 1 { 8 } else { 0 });
}

#[test]
fn lanes_reconverge_after_a_loop() {
    on_each_build(&*BUILDS, |device, module| {
        let (out, trips) = (device.zeroed(4 * 64), device.upload(&(0..32).map(|i| i * 11 % 32).collect::<Vec<u32>>()));
        device.run(module, "reconverge", line(1, 32), &[out, trips]).unwrap();
        assert_eq!(device.read::<u32>(out, 32), [u32::MAX; 32]);
    });
}

#[test]
fn asynchronous_copies_land_before_their_barrier() {
    on_each_build(&*BUILDS, |device, module| {
        let values: Vec<u32> = (0..96).map(|i| 0x0101 * i).collect();
        let (input, out) = (device.upload(&values), device.zeroed(4 * 96));
        device
            .run(module, "reverse_asynchronously", Shape { dynamic_shared_bytes: 4 * 96, ..line(1, 96) }, &[input, out])
            .unwrap();
        let expected: Vec<_> =
            (0..96).map(|i| values[95 - i] + values[i] % if i % 2 == 1 { 256 } else { 1 << 16 }).collect();
        assert_eq!(device.read::<u32>(out, 96), expected);
    });
}

#[test]
fn the_clock_advances() {
    on_each_build(&*BUILDS, |device, module| {
        let waited = device.zeroed(8);
        device.run(module, "wait_for_clock", line(1, 1), &[waited]).unwrap();
        assert!(device.read::<u64>(waited, 1)[0] >= 1_000_000);
    });
}

#[test]
fn an_unread_atomic_is_visible_after_a_fence_and_to_its_own_thread() {
    on_each_build(&*BUILDS, |device, module| {
        let count = 400 * 128;
        for own in [0, device.zeroed(4 * count as usize)] {
            let (bins, finished, total) = (device.zeroed(256), device.zeroed(4), device.zeroed(4));
            device.run(module, "count_and_collect", line(400, 128), &[bins, finished, total, own]).unwrap();
            assert_eq!(device.read::<u32>(total, 1), [count]);
            assert!(own == 0 || device.read::<u32>(own, count as usize).into_iter().eq((0..count).map(|i| 2 * i)));
        }
    });
}
