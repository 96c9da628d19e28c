use crate::common::*;
use culprit_sim_interpreter::KernelId;
use std::sync::LazyLock;

static BUILDS: LazyLock<[Option<String>; 2]> = LazyLock::new(|| builds("tests/compiled/programs/primitives.cu"));

fn scattered(count: u64) -> Vec<u64> {
    (1..=count).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24).collect()
}

#[test]
fn blocks_sort() {
    on_each_build(&*BUILDS, |device, module| {
        let mut keys: Vec<_> = scattered(2 * 512).iter().map(|&bits| bits as i32 as f32).collect();
        let address = device.upload(&keys);
        device.run(module, "sort_tiles", line(2, 128), &[address]).unwrap();
        keys.chunks_mut(512).for_each(|tile| tile.sort_by(f32::total_cmp));
        assert_eq!(device.read::<f32>(address, keys.len()), keys);
    });
}

#[test]
fn blocks_reduce() {
    on_each_build(&*BUILDS, |device, module| {
        let (values, total) = (scattered(30 * 128), device.zeroed(8));
        device.run(module, "sum_tiles", line(30, 128), &[device.upload(&values), total]).unwrap();
        assert_eq!(device.read::<u64>(total, 1), [values.iter().sum()]);
    });
}

#[test]
fn blocks_look_back() {
    on_each_build(&*BUILDS, |device, module| {
        let (tiles, values) = (200, scattered(200 * 128));
        let (state, address) = (device.zeroed(16 * (tiles + 32) as usize), device.upload(&values));
        device.run(module, "clear_state", line(2, 128), &[state, tiles.into()]).unwrap();
        device.run(module, "scan_with_look_back", line(tiles, 128), &[state, address]).unwrap();
        let sums = values.iter().scan(0, |sum, value| {
            *sum += value;
            Some(*sum)
        });
        assert!(device.read::<u64>(address, values.len()).into_iter().eq(sums));
    });
}

#[test]
fn device_wide_algorithms_use_nothing_unsupported() {
    on_each_build(&*BUILDS, |_, module| {
        let kernels = module.program().kernels();
        assert!(kernels.iter().any(|kernel| kernel.name.contains("Onesweep")));
        for (index, kernel) in kernels.iter().enumerate() {
            assert_eq!(module.limits(KernelId(index)), [].into(), "{}", kernel.name);
        }
    });
}
