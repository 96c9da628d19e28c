//! Sound journals: one start, and then the records of one part of culprit each.

use super::ptx::BUFFER;
use culprit_check_abi::{Float, HeapUsage};
use culprit_cuda_abi::launch::{Parameter, Shape, Stream};
use culprit_cuda_abi::{Call, Code};
use culprit_journal::annotation::{Annotation, Label, PythonFrame};
use culprit_journal::coverage::Note;
use culprit_journal::event::*;
use culprit_journal::host_checks::{Attachment, HostEvent, LaunchMark, Touch};
use culprit_stream_order::{Extent, GraphNode, Movement, NodeWork, Product, Step, Usage, WorkQueue};
use serde_json::json;

pub const KERNEL: &str = "_Z7scatterPfPKii";
const OTHER: u64 = BUFFER + 4096;
const STACK: StackId = StackId(1 << 32);
const SHAPE: Shape = Shape { grid: [4, 1, 1], block: [256, 1, 1], shared_bytes: 0 };

type Line = (Option<Call>, Event);

pub fn journals() -> Vec<Vec<u8>> {
    let record = |(call, event)| Record { call, thread: 1, stack: STACK, event };
    let parts = [work(), failures(), annotations(), host_events(), device_reports()];
    let journals = parts.map(|part| start().into_iter().chain(part).map(record).collect::<Vec<_>>());
    let binary = |records: &[Record]| records.iter().flat_map(|it| postcard::to_stdvec(it).unwrap()).collect();
    journals.iter().flat_map(|records| [binary(records), serde_json::to_vec(records).unwrap()]).collect()
}

fn launch() -> Launch {
    Launch { kernel: 1, shape: SHAPE, arguments: [BUFFER, OTHER, 1000].map(u64::to_le_bytes).concat() }
}

fn stream(handle: u64) -> Stream {
    Stream { context: 1, handle, thread: 0 }
}

fn queue(handle: u64) -> Queue {
    Queue { stream: stream(handle), device: 0, marker: handle as u32 }
}

fn launched(handle: u64) -> Line {
    (Some(Call::cuLaunchKernel), Event::Launched { launch: launch(), queue: queue(handle) })
}

fn allocated(address: u64, memory: Memory, pitch: Option<u64>) -> Line {
    let allocation = Allocation { address, bytes: 4000, memory, context: 1, device: 0, pitch, name: None };
    (Some(Call::cuMemAlloc_v2), Event::Allocated(allocation))
}

fn transfer() -> Transfer {
    let region = |address, side| Some(Region { address, span: 4096, declared: Some(side) });
    Transfer { destination: region(BUFFER, Side::Device), source: region(OTHER, Side::Host), bytes: 4096 }
}

fn start() -> Vec<Line> {
    let (max_block, max_grid) = ([1024, 1024, 64], [65_535; 3]);
    let device =
        Device { architecture: 90, multiprocessors: 4, max_threads: 1024, max_block, max_grid, ..Device::default() };
    let parameters = [(0, 8), (8, 8), (16, 4)].map(|(offset, bytes)| Parameter { offset, bytes });
    vec![
        (None, Event::Objects(vec![Object { path: b"/a".to_vec(), bias: 0, start: 0x1000, end: 0x2000 }])),
        (None, Event::Stack(STACK, vec![0x1100, 0x1200])),
        (None, Event::Started(Session { driver_version: 13_000, devices: vec![device], ..Session::default() })),
        (None, Event::Kernel(Kernel { handle: 1, name: KERNEL.into(), parameters: Some(parameters.into()) })),
        allocated(BUFFER, Memory::Device { token: None }, None),
        allocated(OTHER, Memory::Managed, Some(500)),
        launched(5),
    ]
}

fn work() -> Vec<Line> {
    let thread = HostThread { id: 1, name: "a".into(), call: None, frames: vec![0x1100], python: Vec::new() };
    vec![
        allocated(OTHER + 4000, Memory::Virtual { offset: 0 }, None),
        allocated(OTHER + 8000, Memory::Virtual { offset: 0 }, None),
        (Some(Call::cuMemcpyHtoD_v2), Event::Copied(transfer())),
        (None, Event::Uploaded { address: BUFFER, bytes: OTHER.to_le_bytes().into() }),
        (None, Event::EventRecorded { event: 9, stream: stream(5), since: 200 }),
        (Some(Call::cuCtxSynchronize), Event::Waited { scope: Scope::Event(9), since: 300 }),
        (None, Event::GraphDefined { graph: 3 }),
        (None, Event::GraphKernel { graph: 3, node: 4, launch: launch() }),
        (Some(Call::cuGraphLaunch), Event::GraphLaunched { graph: 3, queue: queue(6) }),
        (None, Event::Paused { launch: launch(), number: 2, after: false }),
        (None, Event::LimitSet { limit: 0, value: 4096 }),
        (None, Event::TextureCreated { handle: 1, memory: Some(OTHER) }),
        (None, Event::TextureDestroyed { handle: 1 }),
        (None, Event::Mirrored(Mirror { symbol: "table".into(), address: OTHER + 64, bytes: 16, copy: Some(BUFFER) })),
        (Some(Call::cuMemFreeAsync), Event::Freed { address: OTHER, bytes: 0, since: 500, stream: Some(stream(5)) }),
        (None, Event::Asserted("a.cu:7: void f(): block: [2,0,0], thread: [1,0,0] Assertion `i < n` failed.".into())),
        (None, Event::Threads(vec![thread])),
        (Some(Call::cuCtxSynchronize), Event::Faulted { code: Code(700), refused: false }),
    ]
}

fn failures() -> Vec<Line> {
    let needs = KernelNeeds { registers: 255, max_threads: 128, resident_blocks: Some(1), ..KernelNeeds::default() };
    let shape = Detail::Launch { kernel: 1, shape: SHAPE, needs: Some(needs) };
    let failures = [
        (Call::cuLaunchKernel, 701, shape.clone()),
        (Call::cuLaunchCooperativeKernel, 720, shape.clone()),
        (Call::cuLaunchKernel, 1, shape),
        (Call::cuMemcpyHtoD_v2, 1, Detail::Transfer(transfer())),
        (Call::cuMemFree_v2, 1, Detail::Free { address: BUFFER + 8 }),
        (Call::cuMemAlloc_v2, 2, Detail::Allocation { bytes: 1 << 40, free: 1 << 30, total: 1 << 31 }),
        (Call::cuModuleLoadData, 209, Detail::Image { address: 1 }),
    ];
    let line = |(call, code, detail)| {
        let (code, text, log) = (Some(Code(code)), "no".into(), vec!["why".into()]);
        (Some(call), Event::Failed(Box::new(Failure { code, text, log, device: Some(0), api_version: 13_000, detail })))
    };
    failures.map(line).into()
}

fn annotations() -> Vec<Line> {
    let frame = PythonFrame { file: "a.py".into(), function: "f".into(), line: 3 };
    let lanes = [json!({ "address": OTHER + 64, "axes": [[2, -64], [4, 4]] })];
    let array =
        json!({ "array": { "name": "y", "dtype": "bfloat16", "shape": [2, 4], "lanes": lanes, "found": true } });
    let annotations = [
        Annotation::PythonStack { id: STACK, keys: vec![1], new: vec![(1, frame)], afresh: true },
        Annotation::BlockAllocated { address: BUFFER, bytes: 512 },
        Annotation::Array {
            name: "x".into(),
            address: BUFFER,
            dtype: "int32".into(),
            shape: vec![8, 4],
            strides: Some(vec![4, 32]),
        },
        Annotation::Json(array.to_string()),
        Annotation::Json(json!({ "internal": { "name": "pool", "address": OTHER } }).to_string()),
        Annotation::BlockFreed { address: BUFFER },
        Annotation::Launches(Some(Label {
            kernel: "step".into(),
            file: "a.py".into(),
            line: 9,
            loops: Some("1,2".into()),
        })),
        Annotation::Tasks(vec!["step_c4_0_kernel_0_range_for".into()]),
        Annotation::Finding { kind: "leak".into(), is_error: true, message: "m".into(), help: "h".into() },
    ];
    annotations.map(|it| (None, Event::Annotation(it))).into_iter().chain([launched(5)]).collect()
}

fn host_events() -> Vec<Line> {
    let (queue, launch) =
        (|handle| WorkQueue { stream: stream(handle), blocking: false }, LaunchMark { thread: 1, before: 900 });
    let movement =
        Movement { written: Some(Extent::linear(BUFFER, 64)), read: Some(Extent::linear(OTHER, 64)), pattern: None };
    let node = |handle, after, work| Step::GraphNode { graph: 3, node: GraphNode { handle, after, work } };
    let steps = [
        Step::Kernel(queue(5)),
        Step::Move { queue: queue(6), movement: movement.clone(), waits: false },
        Step::Move { queue: queue(7), movement: movement.clone(), waits: true },
        Step::Record { queue: queue(5), event: 9 },
        Step::Await { queue: queue(6), event: 9 },
        Step::GraphCleared(3),
        node(1, vec![], NodeWork::Move(movement)),
        node(2, vec![0], NodeWork::Record(9)),
        Step::Graph { queue: queue(8), graph: 3 },
        Step::Free { queue: queue(7), address: BUFFER },
        Step::Product(
            queue(7),
            Product {
                call: "cublasSgemm".into(),
                matrices: vec![("A".into(), Extent::linear(BUFFER, 64), Usage::Read)],
            },
        ),
    ];
    let attachment = Attachment::Global;
    let touch = Touch {
        address: OTHER,
        wrote: true,
        attachment,
        is_reattached: false,
        launch,
        in_callback: false,
        signal: None,
    };
    let others = [
        HostEvent::Touched(touch),
        HostEvent::CanaryChanged { address: OTHER + 4000, launch: Some(launch), is_after: true },
        HostEvent::Unwritten { address: BUFFER + 8, product: launch },
        HostEvent::NonFinite { address: BUFFER + 8, float: Float::F32, bits: 0x7fc0_0000, launch },
    ];
    steps.map(HostEvent::Step).into_iter().chain(others).map(|it| (None, Event::HostEvent(it))).collect()
}

fn device_reports() -> Vec<Line> {
    let words = |problem| vec![problem, 1 + problem % 3, 0, 2, BUFFER + 4000, 4, BUFFER, BUFFER + 4000, 1, 1, 1, 1];
    let leak = Note::HeapLeft { holdings: vec![HeapUsage { site: 1, blocks: 2, bytes: 64 }], heap_bytes: 1 << 23 };
    (0..9)
        .map(|problem| Event::Stack(StackId(2), words(problem)))
        .chain([Event::Checked(leak)])
        .map(|it| (None, it))
        .collect()
}
