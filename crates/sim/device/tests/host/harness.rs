use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::*;
use culprit_images::cubin::Parameter;
use culprit_images::fatbin::Entry;
use culprit_sim_device::{DeviceMemory, Engine, Kernel, Launch, Outcome, Program, Rejection, Resources};
use std::ffi::c_void;
use std::process::Command;
use std::sync::{Arc, OnceLock};

pub const MEMORY: usize = 16 << 30;
pub const PAGE: usize = 2 << 20;

/// Calls the driver, and gives the code's number. The arguments must have the C function's types.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {
        cu!(@call culprit_sim_device::symbol(stringify!($name)).unwrap(), $($argument => _),*)
    };
    (@call $address:expr, $($argument:expr => $type:ty),*) => {{
        // SAFETY: the test passes what the C function takes.
        let function = unsafe { std::mem::transmute::<*const _, extern "C" fn($($type),*) -> u32>($address) };
        function($($argument),*)
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($name:ident($($argument:expr),*)) => {
        assert_eq!(cu!($name($($argument),*)), 0, stringify!($name))
    };
}

/// Makes a call that must succeed, and gives what it stored through its first argument.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut out = Default::default();
        ok!($name(&raw mut out $(, $argument)*));
        out
    }};
}

/// Declares tests that each run in a fresh process, with two devices and the first one's primary context current.
macro_rules! isolated {
    ($(fn $name:ident() $body:block)+) => {$(
        #[test]
        fn $name() {
            if std::env::var_os("ROLE").is_none() {
                let output = $crate::harness::this_test("test").output().unwrap();
                let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                assert!(output.status.success() && text.contains("1 passed"), "{text}");
                return;
            }
            $crate::harness::start();
            $body
        }
    )+};
}

/// A command that runs the current test again with `ROLE` set.
pub fn this_test(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let name = std::env::var("TEST").unwrap_or_else(|_| std::thread::current().name().unwrap().to_owned());
    command.args([&name, "--exact", "--nocapture"]).env("TEST", name).env("ROLE", role);
    command.env("CULPRIT_SIM_DEVICES", "2").env("CULPRIT_SIM_MEMORY", MEMORY.to_string());
    command
}

pub fn start() {
    culprit_sim_device::install(Poke);
    assert_eq!(cu!(cuCtxSynchronize()), 3);
    ok!(cuInit(0));
    use_device(0);
}

pub fn use_device(device: i32) -> Handle {
    let context: Handle = get!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
    context
}

/// Setting this lets every `poke` of address 0 finish.
pub static GATE: OnceLock<()> = OnceLock::new();

/// Every image holds `poke(unsigned* address, unsigned value)`, which uses 128 registers.
struct Poke;

impl Engine for Poke {
    fn load(&self, _: &[Entry]) -> Result<Program, Rejection> {
        let parameters = vec![Parameter { offset: 0, size: 8 }, Parameter { offset: 8, size: 4 }];
        let resources = Resources::later(|| Resources { registers: 128, ..Resources::default() });
        let kernels =
            vec![Kernel { name: c"poke".into(), parameters, max_threads: None, required_block: None, resources }];
        Ok(Program { code: Box::new(()), architecture: 90, kernels, variables: Vec::new(), obstacle: None })
    }

    fn run(&self, launch: &Arc<Launch>, memory: &DeviceMemory) -> Outcome {
        let address = u64::from_le_bytes(launch.argument(0).try_into().unwrap());
        match memory.span(address, 4, true) {
            Some(span) => span.write(0, launch.argument(1)),
            None if address == 0 => return Outcome::Running(Box::new(|_| *GATE.wait())),
            None => return Outcome::Faulted(Code::ILLEGAL_ADDRESS),
        }
        Outcome::Finished
    }
}

pub const IMAGE: &std::ffi::CStr = c".version 8.0\n.target sm_90\n.address_size 64\n";

pub fn function() -> Handle {
    let module: Handle = get!(cuModuleLoadData(IMAGE.as_ptr()));
    get!(cuModuleGetFunction(module, c"poke".as_ptr()))
}

pub fn poke(function: Handle, stream: Handle, address: Address, value: u32) -> u32 {
    let arguments: [*const c_void; 2] = [(&raw const address).cast(), (&raw const value).cast()];
    cu!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_ptr(), 0usize))
}

pub fn alloc(bytes: usize) -> Address {
    get!(cuMemAlloc_v2(bytes))
}

pub fn stream(flags: u32) -> Handle {
    get!(cuStreamCreate(flags))
}

pub fn read<const N: usize>(address: Address) -> [u32; N] {
    let mut values = [0xdead; N];
    ok!(cuMemcpyDtoH_v2(values.as_mut_ptr(), address, 4 * N));
    values
}

/// Reads pinned or managed memory without the driver.
pub fn peek(address: Address) -> u32 {
    // SAFETY: the tests pass only live allocations that the host may use.
    unsafe { (address as *const u32).read_volatile() }
}

pub fn read_write(device: i32) -> Access {
    Access { location: Location::device(device), flags: ACCESS_READ_WRITE }
}

pub fn pool_properties() -> PoolProperties {
    PoolProperties {
        kind: 1,
        handle_types: HANDLE_TYPE_FILE_DESCRIPTOR,
        location: Location::device(0),
        ..Default::default()
    }
}

/// One exportable page.
pub fn physical() -> Handle {
    let PoolProperties { kind, handle_types, location, .. } = pool_properties();
    get!(cuMemCreate(PAGE, &PhysicalProperties { kind, handle_types, location, rest: [0; 2] }, 0u64))
}

/// Maps pages side by side, and gives up their handles.
pub fn map(pages: &[Handle]) -> Address {
    let start: Address = get!(cuMemAddressReserve(pages.len() * PAGE, 0usize, 0u64, 0u64));
    for (index, &page) in pages.iter().enumerate() {
        ok!(cuMemMap(start + (index * PAGE) as u64, PAGE, 0usize, page, 0u64));
        ok!(cuMemRelease(page));
    }
    assert_eq!(cu!(cuMemsetD32_v2(start, 0, 1usize)), 1, "no access has been granted");
    ok!(cuMemSetAccess(start, pages.len() * PAGE, &read_write(0), 1usize));
    start
}
