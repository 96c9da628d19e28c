//! NVML, the management library, for the simulated cards. Each process has its own, and so sees only its own use of them.

use crate::boundary::{In, Out};
use culprit_cuda_abi::card::{Card, card_name};
use culprit_cuda_abi::{Code, answer};
use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// `nvmlReturn_t`, apart from success.
#[derive(Clone, Copy)]
enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    VersionMismatch = 25,
}

/// Reading or writing an argument fails only if it is null.
impl From<Code> for Error {
    fn from(_: Code) -> Self {
        Self::InvalidArgument
    }
}

type Result<T = ()> = std::result::Result<T, Error>;
/// A card's index plus one, so that none is null.
type Device = usize;

/// The first driver for the release of CUDA that is simulated.
const DRIVER_VERSION: &str = "580.65.06";
/// The first field of `nvmlMemory_v2_t` holds its size and version.
const MEMORY_V2: u32 = 2 << 24 | 40;
/// A process is in no MIG instance.
const NO_INSTANCES: u64 = u64::MAX;
/// An H100's, with NVIDIA's below it.
const PCI_DEVICE_ID: u32 = 0x2330_10de;

/// The calls of `nvmlInit` that have not been undone.
static USERS: AtomicU32 = AtomicU32::new(0);

/// Exports each body under every name in its brackets. `$check` comes before each.
macro_rules! nvml {
    (after $check:expr; $(fn [$($name:ident)+] $parameters:tt $body:block)+) => {
        $($(nvml!(@one $check, $name $parameters $body);)+)+
    };
    (@one $check:expr, $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let result: Result = $check.and_then(|()| $body);
            result.map_or_else(|error| error as u32, |()| 0)
        }
    };
}

fn started() -> Result {
    if USERS.load(Relaxed) > 0 { Ok(()) } else { Err(Error::Uninitialized) }
}

fn card(device: Device) -> Result<Card> {
    Ok(answer(|out| cu!(culprit_sim_card(out, device.wrapping_sub(1))))?)
}

fn cards() -> impl Iterator<Item = (Device, Card)> {
    (1..).map_while(|device| Some((device, card(device).ok()?)))
}

fn find(out: Out<Device>, is_it: impl Fn(&Card) -> bool) -> Result {
    Ok(out.set(cards().find(|(_, card)| is_it(card)).ok_or(Error::NotFound)?.0)?)
}

fn set_text(out: Out<u8>, capacity: u32, text: &[u8]) -> Result {
    out.check()?;
    if text.len() < capacity as usize { Ok(out.set_all(&[text, &[0]].concat())?) } else { Err(Error::InsufficientSize) }
}

fn cuda_version() -> Result<i32> {
    answer(|out| cu!(cuDriverGetVersion(out))).or(Err(Error::DriverNotLoaded))
}

/// The bus of `domain:bus:device.function`, if the rest is as for our cards. The domain and function may be left out.
fn bus_of(id: &str) -> Option<u32> {
    let numbers = id.strip_suffix(".0").unwrap_or(id).split(':').map(|part| u32::from_str_radix(part, 16).ok());
    match numbers.collect::<Option<Vec<_>>>()?[..] {
        [0, bus, 0] | [bus, 0] => Some(bus),
        _ => None,
    }
}

/// `count` comes in as the list's capacity. A process takes `words` of `nvmlProcessInfo_t`, which has grown.
fn list_processes(device: Device, count: In<u32>, out: Out<u64>, words: usize) -> Result {
    let (Card { is_in_use, used_bytes, .. }, capacity) = (card(device)?, count.get()?);
    count.writable().set(is_in_use.into())?;
    match (is_in_use, capacity) {
        (false, _) => Ok(()),
        (true, 0) => Err(Error::InsufficientSize),
        (true, _) => Ok(out.set_all(&[std::process::id().into(), used_bytes, NO_INSTANCES][..words])?),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    const TEXTS: [(Error, &CStr); 7] = [
        (Error::Uninitialized, c"Uninitialized"),
        (Error::InvalidArgument, c"Invalid Argument"),
        (Error::NotSupported, c"Not Supported"),
        (Error::NotFound, c"Not Found"),
        (Error::InsufficientSize, c"Insufficient Size"),
        (Error::DriverNotLoaded, c"Driver Not Loaded"),
        (Error::VersionMismatch, c"Argument version mismatch"),
    ];
    let other = if code == 0 { c"Success" } else { c"Unknown Error" };
    TEXTS.iter().find(|(error, _)| *error as u32 == code).map_or(other, |(_, text)| text).as_ptr()
}

nvml! {
    after Ok(());

    fn [nvmlInit nvmlInit_v2 nvmlInitWithFlags]() {
        card(1).map(|_| _ = USERS.fetch_add(1, Relaxed)).or(Err(Error::DriverNotLoaded))
    }

    fn [nvmlShutdown]() {
        USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).map(drop).or(Err(Error::Uninitialized))
    }

    fn [nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2](out: Out<i32>) {
        Ok(out.set(cuda_version()?)?)
    }

    fn [nvmlSystemGetNVMLVersion](out: Out<u8>, capacity: u32) {
        set_text(out, capacity, format!("{}.{DRIVER_VERSION}", cuda_version()? / 1000).as_bytes())
    }
}

nvml! {
    after started();

    fn [nvmlSystemGetDriverVersion](out: Out<u8>, capacity: u32) {
        set_text(out, capacity, DRIVER_VERSION.as_bytes())
    }

    fn [nvmlSystemGetProcessName](pid: u32, out: Out<u8>, capacity: u32) {
        let name = culprit_os::process::name_of(pid).ok_or(Error::NotFound)?;
        // This one text is cut to fit.
        set_text(out, capacity, &name.as_bytes()[..name.len().min(capacity.saturating_sub(1) as usize)])
    }

    fn [nvmlDeviceGetCount nvmlDeviceGetCount_v2](out: Out<u32>) {
        Ok(out.set(cards().count() as u32)?)
    }

    fn [nvmlDeviceGetHandleByIndex nvmlDeviceGetHandleByIndex_v2](index: u32, out: Out<Device>) {
        let device = index as Device + 1;
        card(device)?;
        Ok(out.set(device)?)
    }

    fn [nvmlDeviceGetHandleByUUID](uuid: In<u8>, out: Out<Device>) {
        let uuid = uuid.text()?.to_bytes();
        find(out, |card| card_name(card.uuid).as_bytes() == uuid)
    }

    fn [nvmlDeviceGetHandleByPciBusId nvmlDeviceGetHandleByPciBusId_v2](id: In<u8>, out: Out<Device>) {
        let bus = bus_of(&id.text()?.to_string_lossy());
        find(out, |card| Some(card.bus) == bus)
    }

    fn [nvmlDeviceGetIndex nvmlDeviceGetMinorNumber](device: Device, out: Out<u32>) {
        card(device)?;
        Ok(out.set(device as u32 - 1)?)
    }

    fn [nvmlDeviceGetName](device: Device, out: Out<u8>, capacity: u32) {
        set_text(out, capacity, CStr::from_bytes_until_nul(&card(device)?.name).unwrap_or_default().to_bytes())
    }

    fn [nvmlDeviceGetUUID](device: Device, out: Out<u8>, capacity: u32) {
        set_text(out, capacity, card_name(card(device)?.uuid).as_bytes())
    }

    fn [nvmlDeviceGetPciInfo_v3](device: Device, out: Out<u8>) {
        let bus = card(device)?.bus;
        // `nvmlPciInfo_t` has a short name, five numbers, and a name with a longer domain.
        set_text(out, 16, format!("0000:{bus:02X}:00.0").as_bytes())?;
        out.member(16).set([0, bus, 0, PCI_DEVICE_ID, 0])?;
        set_text(out.member(36), 32, format!("00000000:{bus:02X}:00.0").as_bytes())
    }

    fn [nvmlDeviceGetCudaComputeCapability](device: Device, major: Out<u32>, minor: Out<u32>) {
        let architecture = card(device)?.architecture;
        major.set(architecture / 10)?;
        Ok(minor.set(architecture % 10)?)
    }

    fn [nvmlDeviceGetMemoryInfo](device: Device, out: Out<[u64; 3]>) {
        let Card { total_bytes, used_bytes, .. } = card(device)?;
        Ok(out.set([total_bytes, total_bytes - used_bytes, used_bytes])?)
    }

    fn [nvmlDeviceGetMemoryInfo_v2](device: Device, version: In<u32>) {
        let Card { total_bytes, used_bytes, .. } = card(device)?;
        if version.get()? != MEMORY_V2 {
            return Err(Error::VersionMismatch);
        }
        // Nothing is reserved.
        Ok(version.writable().member(8).set([total_bytes, 0, total_bytes - used_bytes, used_bytes])?)
    }

    fn [nvmlDeviceGetUtilizationRates](device: Device, out: Out<[u32; 2]>) {
        Ok(out.set([if card(device)?.is_busy { 100 } else { 0 }; 2])?)
    }

    fn [nvmlDeviceGetComputeRunningProcesses](device: Device, count: In<u32>, out: Out<u64>) {
        list_processes(device, count, out, 2)
    }

    fn [nvmlDeviceGetComputeRunningProcesses_v2 nvmlDeviceGetComputeRunningProcesses_v3](
        device: Device, count: In<u32>, out: Out<u64>,
    ) {
        list_processes(device, count, out, 3)
    }

    // The simulator has neither graphics nor MPS.
    fn [
        nvmlDeviceGetGraphicsRunningProcesses nvmlDeviceGetGraphicsRunningProcesses_v2
        nvmlDeviceGetGraphicsRunningProcesses_v3 nvmlDeviceGetMPSComputeRunningProcesses
        nvmlDeviceGetMPSComputeRunningProcesses_v2 nvmlDeviceGetMPSComputeRunningProcesses_v3
    ](device: Device, count: Out<u32>) {
        card(device)?;
        Ok(count.set(0)?)
    }

    // Many a real card answers the same. Programs link to these, and PyTorch insists on finding those for NVLink.
    fn [
        nvmlDeviceGetClockInfo nvmlDeviceGetComputeMode nvmlDeviceGetCpuAffinity nvmlDeviceGetEnforcedPowerLimit
        nvmlDeviceGetFanSpeed nvmlDeviceGetFieldValues nvmlDeviceGetGpuFabricInfoV nvmlDeviceGetMaxClockInfo
        nvmlDeviceGetMigMode nvmlDeviceGetNvLinkCapability nvmlDeviceGetNvLinkRemoteDeviceType
        nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetNvLinkState nvmlDeviceGetP2PStatus
        nvmlDeviceGetPerformanceState nvmlDeviceGetPersistenceMode nvmlDeviceGetPowerManagementLimit
        nvmlDeviceGetPowerUsage nvmlDeviceGetSerial nvmlDeviceGetTemperature nvmlDeviceGetTotalEnergyConsumption
    ](device: Device) {
        card(device).and(Err(Error::NotSupported))
    }
}
