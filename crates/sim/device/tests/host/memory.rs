use crate::harness::*;
use culprit_cuda_abi::types::*;

fn free_bytes() -> usize {
    get!(cuMemGetInfo_v2(0usize))
}

isolated! {
    fn the_host_cannot_read_device_memory() {
        let (device, pinned): (Address, Address) = (alloc(4096), get!(cuMemAllocHost_v2(4096usize)));
        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the kernel checks the address.
        let send = |address| unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), address as *const _, 1) };
        assert_eq!((send(device), send(pinned)), (-1, 1));
    }

    fn untouched_memory_costs_nothing_and_the_total_is_kept() {
        let all = alloc(MEMORY);
        assert_eq!((free_bytes(), cu!(cuMemAlloc_v2(&mut 0u64, 1usize))), (0, 2));
        assert_eq!(cu!(cuMemAlloc_v2(&mut 0u64, usize::MAX)), 2);
        let marks = [1, 9 << 20, MEMORY as u64 / 4 - 1].map(|index| all + 4 * index);
        marks.into_iter().for_each(|mark| ok!(cuMemsetD32_v2(mark, 7, 1usize)));
        let half = MEMORY as u64 / 2;
        ok!(cuMemcpyDtoD_v2(all + half, all, half));
        assert_eq!([marks[0] + half, marks[1] + half, marks[2]].map(read), [[7], [7], [0]]);
        ok!(cuMemsetD8_v2(all + 5, 0u8, MEMORY - 5));
        assert_eq!(marks.map(read), [[7], [0], [0]]);
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        assert!(statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096 < 100 << 20);
        ok!(cuMemFree_v2(all));
        assert_eq!(free_bytes(), MEMORY);
    }

    fn a_hundred_thousand_allocations_can_be_live() {
        let all: Vec<Address> = (0..100_000).map(|_| alloc(4000)).collect();
        assert_eq!(all[1] - all[0], 4096);
        ok!(cuMemsetD32_v2(all[99_999], 5, 1000usize));
        assert_eq!(read(all[99_999] + 3996), [5]);
        all.into_iter().for_each(|address| ok!(cuMemFree_v2(address)));
        assert_eq!(free_bytes(), MEMORY);
    }

    fn bad_copies_and_frees_are_invalid_values() {
        let (device, mut host) = (alloc(16), [1u32, 2, 3, 4, 5]);
        ok!(cuMemcpyHtoD_v2(device, host.as_ptr(), 16usize));
        assert_eq!(read(device), [1, 2, 3, 4]);
        assert_eq!(cu!(cuMemcpyHtoD_v2(device, host.as_ptr(), 20usize)), 1);
        assert_eq!(cu!(cuMemcpyHtoD_v2(host.as_mut_ptr(), device, 16usize)), 1);
        assert_eq!(cu!(cuMemcpyDtoH_v2(device, host.as_ptr(), 16usize)), 1);
        assert_eq!(cu!(cuMemcpyDtoH_v2(0u64, device, 16usize)), 1);
        assert_eq!(cu!(cuMemsetD32_v2(device + 2, 0, 1usize)), 1);
        assert_eq!(cu!(cuMemsetD8_v2(device, 0u8, 17usize)), 1);
        ok!(cuMemcpyDtoH_v2(0u64, 0u64, 0usize));
        assert_eq!((cu!(cuMemFree_v2(device + 4)), cu!(cuMemFreeHost(device))), (1, 1));
        assert_eq!((cu!(cuMemFree_v2(device)), cu!(cuMemFree_v2(device)), cu!(cuMemFree_v2(0u64))), (0, 1, 0));
        assert_eq!(cu!(cuMemcpy(host.as_mut_ptr(), device, 16usize)), 1);
    }

    fn a_pitched_copy_places_its_rows() {
        let (mut pitch, host) = (0usize, [1u32, 2, 3, 4]);
        let device: Address = get!(cuMemAllocPitch_v2(&mut pitch, 12usize, 2usize, 4));
        let host = host.as_ptr() as u64;
        let source = Plane { x_bytes: 0, y: 0, memory_type: MEMORY_TYPE_HOST, host, device, array: 0, pitch: 8 };
        let destination = Plane { x_bytes: 4, memory_type: MEMORY_TYPE_DEVICE, pitch: pitch as u64, ..source };
        let copy = Copy2D { source, destination, width_bytes: 8, height: 2 };
        ok!(cuMemcpy2D_v2(&copy));
        assert_eq!((pitch, read(device), read(device + 512)), (512, [0, 1, 2], [0, 3, 4]));
        assert_eq!(cu!(cuMemcpy2D_v2(&Copy2D { height: 3, ..copy })), 1);
        assert_eq!(cu!(cuMemcpy2D_v2(&Copy2D { width_bytes: 12, ..copy })), 1);
    }

    fn kernels_reach_managed_pinned_and_registered_memory() {
        let mut own = 0u32;
        let registered = &raw mut own as Address;
        assert_eq!(cu!(cuPointerGetAttribute(&mut 0u32, 2, registered)), 1);
        ok!(cuMemHostRegister_v2(registered, 4usize, 3));
        assert_eq!(cu!(cuMemHostRegister_v2(registered, 4usize, 3)), 712);
        let all: [Address; 3] = [get!(cuMemAllocManaged(4usize, 1)), get!(cuMemHostAlloc(4usize, 0)), registered];
        for (address, memory_type) in all.into_iter().zip([MEMORY_TYPE_DEVICE, MEMORY_TYPE_HOST, MEMORY_TYPE_HOST]) {
            assert_eq!(poke(function(), 0, address, 9), 0);
            ok!(cuCtxSynchronize());
            let reported: u32 = get!(cuPointerGetAttribute(2, address));
            assert_eq!((peek(address), reported), (9, memory_type));
        }
        assert_eq!((cu!(cuMemHostUnregister(registered)), cu!(cuMemHostUnregister(registered))), (0, 713));
    }

    fn a_copy_crosses_neighbouring_mappings() {
        let start = map(&[physical(), physical()]);
        let seam = start + PAGE as u64;
        ok!(cuMemsetD32_v2(seam - 4, 3, 2usize));
        assert_eq!(read(seam - 8), [0, 3, 3, 0]);
        ok!(cuMemUnmap(seam, PAGE));
        assert_eq!((cu!(cuMemsetD32_v2(seam - 4, 3, 2usize)), free_bytes()), (1, MEMORY - PAGE));
    }

    fn pooled_memory_is_freed_in_stream_order() {
        let (stream, pool): (Handle, Handle) = (stream(0), get!(cuDeviceGetDefaultMemPool(0)));
        let address: Address = get!(cuMemAllocAsync(1000usize, stream));
        let used = || {
            let mut bytes = 0u64;
            ok!(cuMemPoolGetAttribute(pool, 7, &mut bytes));
            bytes
        };
        assert_eq!(poke(function(), stream, 0, 0), 0);
        assert_eq!((cu!(cuMemFreeAsync(address, stream)), cu!(cuMemFreeAsync(address, stream)), used()), (0, 1, 1000));
        GATE.set(()).unwrap();
        ok!(cuStreamSynchronize(stream));
        assert_eq!((used(), free_bytes()), (0, MEMORY));
        assert_eq!(cu!(cuMemPoolExportToShareableHandle(&mut 0, pool, 1, 0u64)), 1);
    }

    fn large_allocations_lie_far_apart_yet_thousands_fit() {
        let all: Vec<Address> = (0..4000).map(|_| alloc(PAGE)).collect();
        assert!(all[..8].windows(2).all(|pair| pair[0].abs_diff(pair[1]) > 8 << 30), "{:x?}", &all[..8]);
        ok!(cuMemFree_v2(all[3]));
        assert_eq!(alloc(PAGE), all[3]);
        alloc(free_bytes());
    }
}
