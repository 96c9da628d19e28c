use crate::common::*;
use std::sync::LazyLock;

static BUILDS: LazyLock<[Option<String>; 2]> = LazyLock::new(|| builds("tests/compiled/programs/language.cu"));

/// Checks a kernel that writes one `int` for each thread, on blocks that end in part of a warp.
fn check(name: &str, more: &[u64], expected: impl Fn(i32) -> i32) {
    on_each_build(&*BUILDS, |device, module| {
        let out = device.zeroed(4 * 210);
        device.run(module, name, line(3, 70), &[&[out], more].concat()).unwrap();
        assert_eq!(device.read::<i32>(out, 210), (0..210).map(&expected).collect::<Vec<_>>());
    });
}

#[test]
fn lanes_recurse_to_different_depths() {
    check("recurse", &[], |i| (0..i % 13).fold((0, 1), |(a, b), _| (b, a + b)).0);
}

#[test]
fn structs_pass_by_value() {
    check("pass_structs", &[], |i| i % 100 + 2 + 4 * i + 2 + 1000 * (i % 5 + 1 - 7 + if i % 5 == 2 { 3 } else { 0 }));
}

#[test]
fn variables_start_with_their_values_and_addresses() {
    check("read_variables", &[0x0807_0605_0403_0201], |i| {
        let i = i as usize;
        [2, -1][i % 2] * [20, 30, 0][i % 3] + [1, 2, 3, 0][i % 4] + 7 + (i % 8 + 1) as i32
    });
}

#[test]
fn each_lane_allocates_its_own_amount_of_stack() {
    check("allocate_on_stack", &[], |i| (0..=i % 40).map(|k| k * k).sum::<i32>() + 5);
}

#[test]
fn lanes_leave_a_loop_by_different_ways() {
    check("wander", &[], |i| {
        let (mut n, mut steps) = (i + 1, 0);
        while n != 1 {
            let (next, extra, checked) = match n % 8 {
                0 => (n / 8, 2, false),
                4 => (n / 4, 1, true),
                2 | 6 => (n / 2, 0, true),
                _ => (3 * n + 1, 0, true),
            };
            (n, steps) = (next, steps + extra);
            if checked && steps > 100 {
                break;
            }
            steps += 1;
        }
        steps
    });
}

#[test]
fn objects_on_the_heap_outlive_a_launch() {
    on_each_build(&*BUILDS, |device, module| {
        let (shapes, out) = (device.zeroed(8 * 100), device.zeroed(4 * 100));
        device.run(module, "make_shapes", line(2, 50), &[shapes]).unwrap();
        device.run(module, "use_shapes", line(1, 100), &[shapes, out]).unwrap();
        assert_eq!(
            device.read::<i32>(out, 100),
            (0..100).map(|i| if i % 3 == 0 { 2 * i } else { i * i }).collect::<Vec<_>>()
        );
    });
}

#[test]
fn the_heap_runs_dry_at_its_limit() {
    on_each_build(&*BUILDS, |device, module| {
        let count = device.zeroed(4);
        device.run(module, "exhaust_heap", line(4, 8), &[count]).unwrap();
        assert_eq!(device.read::<u32>(count, 1), [128]);
    });
}

#[test]
fn one_generic_access_reaches_every_space() {
    on_each_build(&*BUILDS, |device, module| {
        let out = device.zeroed(4 * 64);
        device.run(module, "mix_spaces", line(1, 64), &[out]).unwrap();
        assert_eq!(device.read::<i32>(out, 64), (0..64).map(|i| [1101, 2201, 4301][i % 3]).collect::<Vec<_>>());
    });
}

#[test]
fn the_maths_library_works() {
    on_each_build(&*BUILDS, |device, module| {
        let out = device.zeroed(4 * 8 * 128);
        device.run(module, "use_library", line(1, 128), &[out]).unwrap();
        for (i, results) in device.read::<f32>(out, 8 * 128).chunks(8).enumerate() {
            let x = (i + 1) as f64 / 16.0;
            let expected = [
                x.exp(),
                x.ln(),
                (x * 1e6).sin(),
                x.powf(1.5),
                (x * 1e12).cos(),
                x.powf(-2.5),
                x.round(),
                2.0 * x + 0.5,
            ];
            for (&result, expected) in results.iter().zip(expected) {
                assert!(
                    (f64::from(result) - expected).abs() <= 4e-7 * expected.abs(),
                    "{result} for {expected} at {x}"
                );
            }
        }
    });
}

#[test]
fn printf_formats_as_c_does() {
    on_each_build(&*BUILDS, |device, module| {
        device.run(module, "print", line(1, 2), &[]).unwrap();
        let rest = "| 1.50|ab  |z|10000000000|1|  7|%|xy|1e+20\n";
        assert_eq!(*device.output.lock().unwrap(), format!("-3{rest}-4{rest}2\n2\n"));
    });
}
