//! Clients that share no code with the simulator. They load it by name, so each test runs again in a process that can.

use crate::client::{LIBRARY_FOLDER, succeed};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use std::process::{Command, ExitCode};

const INNER: &str = "CULPRIT_TEST_INNER";

/// `values[i] *= factor`, for one block.
const SCALE: &str = "
    .version 7.0
    .target sm_70
    .address_size 64
    .visible .entry scale(.param .u64 values, .param .f32 factor) {
        .reg .b32 %thread;
        .reg .b64 %start, %address;
        .reg .f32 %value, %factor;
        ld.param.u64 %start, [values];
        ld.param.f32 %factor, [factor];
        mov.u32 %thread, %tid.x;
        mad.wide.u32 %address, %thread, 4, %start;
        ld.f32 %value, [%address];
        mul.f32 %value, %value, %factor;
        st.f32 [%address], %value;
        ret;
    }";

/// The current test, to be run with the simulator. `None` in that run.
fn again() -> Option<Command> {
    std::env::var_os(INNER).is_none().then(|| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(INNER, "1");
        command.env("LD_LIBRARY_PATH", &*LIBRARY_FOLDER).env_remove("CUDA_VISIBLE_DEVICES");
        command
    })
}

#[test]
fn cudarc_computes_with_streams_events_and_graphs() -> Result<(), Box<dyn std::error::Error>> {
    if let Some(mut command) = again() {
        assert!(succeed(&mut command).contains("1 passed"));
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    assert!(context.name()?.contains("simulated"));
    let scale = context.load_module(SCALE.into())?.load_function("scale")?;
    let (first, second) = (context.default_stream(), context.new_stream()?);
    let shape = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
    let mut values = first.clone_htod(&[1.0f32, 2.0, 3.0])?;
    // SAFETY: the arguments are the kernel's, and there is a value for each thread.
    unsafe { second.launch_builder(&scale).arg(&mut values).arg(&2.0f32).launch(shape) }?;
    assert_eq!(first.clone_dtoh(&values)?, [2.0, 4.0, 6.0]);

    // SAFETY: from here on one stream does everything. A capture cannot wait for the events that tracking records.
    unsafe { context.disable_event_tracking() };
    let mut values = second.clone_htod(&[1.0f32, 2.0, 3.0])?;
    second.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    // SAFETY: as for the first launch.
    unsafe { second.launch_builder(&scale).arg(&mut values).arg(&10.0f32).launch(shape) }?;
    let graph = second.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?.unwrap();
    graph.launch()?;
    graph.launch()?;
    assert_eq!(second.clone_dtoh(&values)?, [100.0, 200.0, 300.0]);
    Ok(())
}

#[test]
fn the_demo_runs_for_a_while_and_then_blames_an_innocent_call() {
    let Some(mut command) = again() else {
        return assert_eq!(culprit_demo::run("particles.cu".as_ref()), ExitCode::FAILURE);
    };
    let output = command.output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(printed.contains("1 passed") && printed.contains("step  60: kinetic energy"), "{printed}");
    assert!(said.contains("failed: an illegal memory access was encountered (700)"), "{said}");
}
