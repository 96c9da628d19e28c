use crate::harness::*;
use culprit_cuda_abi::types::*;

/// The codes of `call` during a global-mode capture, and of ending that capture.
fn during_capture(flags: u32, call: impl FnOnce(Handle) -> u32) -> (u32, u32) {
    let stream = stream(flags);
    ok!(cuStreamBeginCapture_v2(stream, 0));
    (call(stream), cu!(cuStreamEndCapture(stream, &mut 0u64)))
}

fn capture(stream: Handle, calls: impl FnOnce()) -> Handle {
    let mut graph = 0;
    ok!(cuStreamBeginCapture_v2(stream, 0));
    calls();
    ok!(cuStreamEndCapture(stream, &mut graph));
    graph
}

isolated! {
    fn unsafe_calls_spoil_a_capture_unless_the_thread_is_relaxed() {
        let (address, context): (Address, Handle) = (alloc(4), get!(cuCtxGetCurrent()));
        let allocate = |_| cu!(cuMemAlloc_v2(&mut 0u64, 4usize));
        let elsewhere = move |stream| std::thread::spawn(move || cu!(cuCtxSetCurrent(context)) + allocate(stream));
        assert_eq!(during_capture(1, allocate), (900, 901));
        assert_eq!(during_capture(1, |stream| elsewhere(stream).join().unwrap()), (900, 901));
        assert_eq!(during_capture(1, |_| cu!(cuMemFree_v2(address))), (900, 901));
        assert_eq!(during_capture(1, |_| cu!(cuMemPoolCreate(&mut 0u64, &pool_properties()))), (900, 901));
        assert_eq!(during_capture(1, |_| cu!(cuIpcGetMemHandle(&mut ShareToken::default(), address))), (0, 0));

        let mut mode = CAPTURE_MODE_RELAXED;
        ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
        assert_eq!((mode, during_capture(1, allocate)), (0, (0, 0)));
        assert_eq!(during_capture(1, |_| cu!(cuCtxSynchronize())), (900, 901));
        assert_eq!(during_capture(1, |stream| cu!(cuStreamQuery(stream))), (900, 901));
    }

    fn the_legacy_stream_clashes_only_with_a_blocking_capture() {
        let address = alloc(4);
        assert_eq!(during_capture(0, |_| cu!(cuMemsetD32_v2(address, 0, 1usize))), (906, 901));
        assert_eq!(during_capture(1, |_| cu!(cuMemsetD32_v2(address, 0, 1usize))), (0, 0));
        assert_eq!(during_capture(0, |_| cu!(cuStreamIsCapturing(0u64, &mut 0))), (906, 0));
    }

    fn an_exportable_pool_cannot_allocate_in_a_capture() {
        let pool: Handle = get!(cuMemPoolCreate(&pool_properties()));
        assert_eq!(during_capture(0, |stream| cu!(cuMemAllocFromPoolAsync(&mut 0u64, 4usize, pool, stream))).0, 801);
        assert_eq!(during_capture(0, |stream| cu!(cuMemAllocAsync(&mut 0u64, 4usize, stream))), (0, 0));
    }

    fn a_forked_capture_must_be_joined() {
        let (side, event, function): (Handle, Handle, Handle) = (stream(1), get!(cuEventCreate(0)), function());
        let link = |from: Handle, to: Handle| cu!(cuEventRecord(event, from)) + cu!(cuStreamWaitEvent(to, event, 0));
        let fork = |main| link(main, side) + poke(function, side, 8, 0);
        assert_eq!(during_capture(1, fork), (0, 904));
        assert_eq!(during_capture(1, |main| fork(main) + link(side, main)), (0, 0));
    }

    fn a_graph_runs_at_launch_and_can_be_read_and_updated() {
        let (stream, function, address) = (stream(1), function(), alloc(8));
        let record = |value| {
            capture(stream, || {
                assert_eq!(poke(function, stream, address, value), 0);
                ok!(cuMemcpyDtoDAsync_v2(address + 4, address, 4usize, stream));
            })
        };
        let graph = record(1);
        let executable: Handle = get!(cuGraphInstantiateWithFlags(graph, 0u64));
        let run = || {
            ok!(cuGraphLaunch(executable, stream));
            ok!(cuStreamSynchronize(stream));
            read(address)
        };
        assert_eq!((read(address), run()), ([0, 0], [1, 1]));

        let (mut nodes, mut count, mut described) = ([0u64; 4], 4usize, KernelNodeV2::default());
        ok!(cuGraphGetNodes(graph, &mut nodes, &mut count));
        ok!(cuGraphKernelNodeGetParams_v2(nodes[0], &mut described));
        // SAFETY: the node has two parameters, and the second is an `unsigned`.
        let value = unsafe { described.node.parameters.add(1).read().cast::<u32>().read_unaligned() };
        assert_eq!((count, described.node.function, value), (2, function, 1));

        ok!(cuGraphExecUpdate_v2(executable, record(2), &mut [0u64; 3]));
        assert_eq!(run(), [2, 2]);
        ok!(cuGraphExecKernelNodeSetParams_v2(executable, nodes[0], &described));
        let parent: Handle = get!(cuGraphCreate(0));
        let _: Handle = get!(cuGraphAddChildGraphNode(parent, 0u64, 0usize, record(3)));
        assert_eq!(cu!(cuGraphExecUpdate_v2(executable, parent, &mut [0u64; 3])), 910);
        ok!(cuGraphDestroy(graph));
        assert_eq!(run(), [1, 1]);

        let nested: Handle = get!(cuGraphInstantiateWithFlags(parent, 0u64));
        ok!(cuGraphLaunch(nested, 0u64));
        assert_eq!(read(address), [3, 3]);
    }

    fn a_graphs_allocation_lasts_until_it_is_freed_and_the_graph_is_gone() {
        let (stream, mut address) = (stream(1), 0u64);
        let graph = capture(stream, || {
            ok!(cuMemAllocAsync(&mut address, 4usize, stream));
            ok!(cuMemsetD32Async(address, 6, 1usize, stream));
        });
        let executable: Handle = get!(cuGraphInstantiateWithFlags(graph, 0u64));
        let launch = || cu!(cuGraphLaunch(executable, stream));
        assert_eq!([cu!(cuMemFree_v2(address)), launch(), launch()], [1, 0, 1]);
        assert_eq!([cu!(cuMemFreeAsync(address, stream)), launch()], [0, 0]);
        ok!(cuGraphDestroy(graph));
        ok!(cuGraphExecDestroy(executable));
        assert_eq!(read(address), [6]);
        ok!(cuMemFree_v2(address));
        let free: usize = get!(cuMemGetInfo_v2(0usize));
        assert_eq!(free, MEMORY);
    }

    fn nodes_can_be_switched_off_and_removed() {
        let (stream, address) = (stream(1), alloc(12));
        let mark = |at: u64| ok!(cuMemsetD32Async(address + 4 * at, 1, 1usize, stream));
        let graph = capture(stream, || (0..3).for_each(mark));
        let (mut nodes, mut count) = ([0u64; 3], 3usize);
        ok!(cuGraphGetNodes(graph, &mut nodes, &mut count));
        ok!(cuGraphDestroyNode(nodes[1]));
        ok!(cuGraphNodeGetDependencies(nodes[2], 0u64, &mut count));
        let executable: Handle = get!(cuGraphInstantiateWithFlags(graph, 0u64));
        ok!(cuGraphNodeSetEnabled(executable, nodes[0], 0));
        ok!(cuGraphLaunch(executable, 0u64));
        assert_eq!((count, read(address)), (0, [0, 0, 1]));
    }

    fn a_user_object_outlives_every_graph_that_holds_it() {
        static DESTROYED: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        extern "C" fn destroy(user: usize) {
            DESTROYED.set(user).unwrap();
        }
        let (graph, object): (Handle, Handle) =
            (get!(cuGraphCreate(0)), get!(cuUserObjectCreate(9usize, destroy as extern "C" fn(usize), 1, 1)));
        ok!(cuGraphRetainUserObject(graph, object, 1, 1));
        let executable: Handle = get!(cuGraphInstantiateWithFlags(graph, 0u64));
        ok!(cuGraphDestroy(graph));
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!(DESTROYED.get(), None);
        ok!(cuGraphExecDestroy(executable));
        assert_eq!(*DESTROYED.wait(), 9);
    }
}
