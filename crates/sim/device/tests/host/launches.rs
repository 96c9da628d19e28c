use crate::harness::*;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, Driver};
use std::ffi::{CStr, c_char};

isolated! {
    fn bad_launches_get_the_drivers_codes() {
        let (function, buffer) = (function(), [alloc(4), 6]);
        let bytes = 12usize;
        let extra = [1, buffer.as_ptr() as usize, 2, &raw const bytes as usize, 0];
        let launch = |[a, b, c]: [u32; 3], [x, y, z]: [u32; 3], shared: u32| {
            cu!(cuLaunchKernel(function, a, b, c, x, y, z, shared, 0u64, 0usize, extra.as_ptr()))
        };
        assert_eq!((launch([1; 3], [512, 1, 1], 48 << 10), read(buffer[0])), (0, [6]));
        let one = [1; 3];
        for (grid, block) in [([0, 1, 1], one), ([1, 65536, 1], one), (one, [64, 32, 1]), (one, [1, 1, 65])] {
            assert_eq!(launch(grid, block, 0), 1, "{grid:?} {block:?}");
        }
        assert_eq!((launch([1; 3], [1024, 1, 1], 0), launch([1; 3], [1; 3], 49 << 10)), (701, 1));
        ok!(cuFuncSetAttribute(function, 8, 49 << 10));
        assert_eq!(launch([1; 3], [1; 3], 49 << 10), 0);
        let pointers = [&buffer[0], &buffer[1]];
        let together = |blocks| cu!(cuLaunchCooperativeKernel(function, blocks, 1, 1, 256, 1, 1, 0, 0u64, &pointers));
        assert_eq!((together(2 * 132), together(2 * 132 + 1)), (0, 720));
    }

    fn kernels_and_functions_are_different_handles() {
        let library: Handle = get!(cuLibraryLoadData(IMAGE.as_ptr(), 0u64, 0u64, 0, 0u64, 0u64, 0));
        let kernel: Handle = get!(cuLibraryGetKernel(library, c"poke".as_ptr()));
        let function: Handle = get!(cuKernelGetFunction(kernel));
        assert_eq!((cu!(cuFuncGetName(&mut 0u64, kernel)), cu!(cuKernelGetName(&mut 0u64, function))), (400, 400));
        let (mut offset, mut bytes) = (0usize, 0usize);
        assert_eq!(cu!(cuFuncGetParamInfo(kernel, 0usize, &mut offset, &mut bytes)), 400);
        assert_eq!(cu!(cuKernelGetParamInfo(kernel, 2usize, &mut offset, &mut bytes)), 1);
        assert_eq!((cu!(cuKernelGetParamInfo(kernel, 1usize, &mut offset, &mut bytes)), offset, bytes), (0, 8, 4));
        let address = alloc(4);
        assert_eq!((poke(kernel, 0, address, 3), read(address)), (0, [3]));
        ok!(cuLibraryUnload(library));
        assert_eq!(poke(function, 0, address, 3), 400);
    }

    fn a_busy_stream_holds_back_only_what_depends_on_it() {
        let (busy, waiting, apart) = (stream(0), stream(1), stream(1));
        let (marks, event): (Address, Handle) = (get!(cuMemHostAlloc(16usize, 0)), get!(cuEventCreate(0)));
        assert_eq!(poke(function(), busy, 0, 0), 0);
        ok!(cuEventRecord(event, busy));
        ok!(cuStreamWaitEvent(waiting, event, 0));
        ok!(cuStreamWriteValue32_v2(waiting, marks, 1, 0));
        ok!(cuStreamWriteValue32_v2(0u64, marks + 4, 1, 0));
        ok!(cuStreamWriteValue32_v2(apart, marks + 8, 1, 0));
        let mut pageable = 1u32;
        ok!(cuMemcpyHtoDAsync_v2(marks + 12, &pageable, 4usize, busy));
        *std::hint::black_box(&mut pageable) = 2;
        assert_eq!([0, 4, 8, 12].map(|offset| peek(marks + offset)), [0, 0, 1, 0]);
        assert_eq!([busy, waiting, 0, apart].map(|stream| cu!(cuStreamQuery(stream))), [600, 600, 600, 0]);
        GATE.set(()).unwrap();
        ok!(cuCtxSynchronize());
        assert_eq!([0, 4, 8, 12].map(|offset| peek(marks + offset)), [1; 4]);
    }

    fn each_thread_has_its_own_context_stack() {
        let (primary, created): (Handle, Handle) = (get!(cuCtxGetCurrent()), get!(cuCtxCreate_v2(0, 1)));
        let device: i32 = get!(cuCtxGetDevice());
        assert_eq!(std::thread::spawn(|| cu!(cuCtxSynchronize())).join().unwrap(), 201);
        let (popped, current): (Handle, Handle) = (get!(cuCtxPopCurrent_v2()), get!(cuCtxGetCurrent()));
        assert_eq!((device, popped, current), (1, created, primary));
    }

    fn threads_that_share_the_legacy_stream_each_see_their_own_results() {
        let function = function();
        let work = move || {
            use_device(0);
            for value in 0..500 {
                let address = alloc(4);
                assert_eq!((poke(function, STREAM_PER_THREAD, address, value), read(address)), (0, [value]));
                ok!(cuMemFree_v2(address));
            }
        };
        [(); 8].map(|()| std::thread::spawn(work)).into_iter().for_each(|thread| thread.join().unwrap());
    }

    fn calls_are_found_by_version_and_default_stream() {
        let find = |name: &CStr, version: i32, flags: u64| {
            let mut address = std::ptr::null::<std::ffi::c_void>();
            ok!(cuGetProcAddress_v2(name.as_ptr(), &mut address, version, flags, 0usize));
            (!address.is_null()).then_some(address)
        };
        assert_eq!(find(c"cuMemcpyHtoD", 13000, 2), culprit_sim_device::symbol("cuMemcpyHtoD_v2_ptds"));
        assert_eq!(find(c"cuLaunchKernel", 13000, 0), culprit_sim_device::symbol("cuLaunchKernel"));
        assert_eq!(find(c"cuCtxCreate", 12000, 0), culprit_sim_device::symbol("cuCtxCreate_v3"));
        assert_eq!(find(c"cuNothing", 13000, 0), None);
    }

    fn every_call_that_culprit_makes_exists() {
        // SAFETY: the addresses are the simulator's functions.
        let driver = unsafe {
            Driver::new(|name| {
                culprit_sim_device::symbol(name.to_str().unwrap()).unwrap_or_else(|| panic!("no {name:?}")).cast_mut()
            })
        };
        let mut text: *const c_char = std::ptr::null();
        // SAFETY: the call stores a static string.
        let text = unsafe { driver.cuGetErrorString(Code(2), &mut text).map(|()| CStr::from_ptr(text)) };
        assert_eq!(text, Ok(c"out of memory"));
    }
}
