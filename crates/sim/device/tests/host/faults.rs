use crate::harness::*;
use culprit_cuda_abi::types::*;

isolated! {
    fn a_fault_surfaces_at_the_next_wait_and_sticks() {
        let (function, plain, mapped) = (function(), alloc(4), map(&[physical()]));
        let marker: Address = get!(cuMemHostAlloc(4usize, 0));
        let pool: Handle = get!(cuMemPoolCreate(&pool_properties()));
        let [kept, freed]: [Address; 2] = [(); 2].map(|()| get!(cuMemAllocFromPoolAsync(4usize, pool, 0u64)));
        assert_eq!(poke(function, 0, plain + 4, 1), 0);
        ok!(cuStreamWriteValue32_v2(0u64, marker, 1, 0));
        ok!(cuMemFreeAsync(freed, 0u64));
        assert_eq!((cu!(cuCtxSynchronize()), peek(marker)), (700, 0));

        let mut token = ShareToken::default();
        let refused = [
            cu!(cuIpcGetMemHandle(&mut token, plain)),
            cu!(cuMemFree_v2(plain)),
            cu!(cuMemFreeHost(marker)),
            cu!(cuEventCreate(&mut 0u64, 0)),
            cu!(cuStreamQuery(0u64)),
            cu!(cuStreamIsCapturing(0u64, &mut 0)),
            cu!(cuMemcpyDtoH_v2(&mut 0, plain, 4usize)),
            cu!(cuMemAlloc_v2(&mut 0u64, 4usize)),
            poke(function, 0, plain, 1),
        ];
        assert_eq!(refused, [700; 9]);
        ok!(cuCtxGetDevice(&mut 0));
        ok!(cuPointerGetAttribute(&mut 0, 2, plain));
        let handle: Handle = get!(cuMemRetainAllocationHandle(mapped));
        ok!(cuMemExportToShareableHandle(&mut 0, handle, 1, 0u64));
        ok!(cuMemPoolExportToShareableHandle(&mut 0, pool, 1, 0u64));
        assert_eq!([kept, freed].map(|address| cu!(cuMemPoolExportPointer(&mut token, address))), [0, 1]);

        ok!(cuDevicePrimaryCtxReset_v2(0));
        assert_eq!(cu!(cuPointerGetAttribute(&mut 0, 2, plain)), 1);
        assert_eq!(cu!(cuDevicePrimaryCtxRetain(&mut 0u64, 0)), 700);
    }

    fn another_devices_memory_needs_peer_access_except_in_a_copy() {
        let (owner, far) = (use_device(1), alloc(4));
        let (context, near, function) = (use_device(0), alloc(4), function());
        ok!(cuCtxEnablePeerAccess(owner, 0));
        assert_eq!((poke(function, 0, far, 5), cu!(cuCtxDisablePeerAccess(owner))), (0, 0));
        ok!(cuMemcpyPeer(near, context, far, owner, 4usize));
        assert_eq!((read(near), poke(function, 0, far, 6), cu!(cuCtxSynchronize())), ([5], 0, 700));
    }
}
