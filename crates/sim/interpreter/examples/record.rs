//! Makes the recording that the differential test compares the engine with.
//!
//!     record ptx > forms.ptx        every form's kernel, for checking with ptxas
//!     record run ANSWERS            on a machine with a GPU: run them all, and save every answer
//!     record digest ANSWERS         print tests/differential/recording.tsv
//!     record compare ANSWERS        print the cases in which the engine differs

#![allow(dead_code)]

#[path = "../tests/differential/catalogue.rs"]
mod catalogue;
#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/differential/form.rs"]
mod form;
#[path = "../tests/differential/operands.rs"]
mod operands;

use culprit_sim_interpreter::Vectors;
use form::{Form, OUTPUTS, THREADS};
use operands::{CASES, INPUTS};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::io::Write;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let forms = catalogue::forms();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["ptx"] => {
            print!("{}", form::HEADER);
            forms.iter().enumerate().for_each(|(index, form)| print!("{}", form.ptx(&format!("form{index}"))));
        }
        ["run", path] => run(&forms, path),
        ["digest", path] => {
            let (device, answers) = read(path);
            println!("# {device}");
            for form in &forms {
                let digest: Vec<_> =
                    form.digest(&answers[&form.code]).iter().map(|value| format!("{value:x}")).collect();
                println!("{}\t{}", form.code, digest.join(" "));
            }
        }
        ["compare", path] => {
            let (_, answers) = read(path);
            forms.iter().for_each(|form| compare(form, answers.get(&form.code)));
        }
        _ => eprintln!("usage: record ptx | run ANSWERS | digest ANSWERS | compare ANSWERS"),
    }
}

fn compare(form: &Form, theirs: Option<&Vec<u64>>) {
    let (ours, theirs) = match (form.simulate(Vectors::best()), theirs) {
        (Ok(ours), Some(theirs)) => (ours, theirs),
        (Err(stop), _) => return println!("{}: {stop}", form.code),
        (_, None) => return println!("{}: not recorded", form.code),
    };
    let wrong: Vec<_> = (0..ours.len()).filter(|&index| !form.agree(ours[index], theirs[index])).collect();
    if !wrong.is_empty() {
        println!("{}: {} differ", form.code, wrong.len());
    }
    let operands = form.operands();
    for &index in wrong.iter().step_by(wrong.len().div_ceil(4).max(1)) {
        let inputs = &operands[index / OUTPUTS * INPUTS..][..form.inputs.len()];
        println!(
            "    {inputs:x?}: result {} is {:x}, and {:x} on the GPU",
            index % OUTPUTS,
            ours[index],
            theirs[index]
        );
    }
}

/// The file is a line that names the device, and then for each form a line of code followed by its answers.
fn read(path: &str) -> (String, HashMap<String, Vec<u64>>) {
    let bytes = std::fs::read(path).unwrap();
    let mut rest = &bytes[..];
    let line = |rest: &mut &[u8]| std::io::BufRead::lines(rest).next().map(Result::unwrap);
    let (device, mut answers) = (line(&mut rest).unwrap(), HashMap::new());
    while let Some(code) = line(&mut rest) {
        let (values, _) = rest.split_off(..8 * OUTPUTS * CASES).unwrap().as_chunks();
        answers.insert(code, values.iter().map(|&value| u64::from_le_bytes(value)).collect());
    }
    (device, answers)
}

/// Calls a function of the driver, and gives its error code if it fails.
macro_rules! driver {
    ($name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: each use gives the function's documented signature, and pointers that outlive the call.
        match unsafe {
            let library = culprit_os::library::Library::open(culprit_os::names::DRIVER).expect("there is an NVIDIA driver");
let function = library.symbol(&CString::new(stringify!($name)).unwrap());
            std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> i32>>(function).unwrap()($($argument),*)
        } {
            0 => Ok(()),
            code => Err(format!("{} gave error {code}", stringify!($name))),
        }
    };
}

fn run(forms: &[Form], path: &str) {
    let (mut name, mut version, mut context) = ([0u8; 256], 0, 0);
    driver!(cuInit(0 => u32)).unwrap();
    driver!(cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, 0 => i32)).unwrap();
    driver!(cuDriverGetVersion(&mut version => *mut i32)).unwrap();
    driver!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, 0 => i32)).unwrap();
    driver!(cuCtxSetCurrent(context => usize)).unwrap();
    let mut file = std::fs::File::create(path).unwrap();
    writeln!(file, "{}, driver API {version}", CStr::from_bytes_until_nul(&name).unwrap().to_string_lossy()).unwrap();
    let (mut inputs, mut outputs) = (0, 0);
    driver!(cuMemAlloc_v2(&mut inputs => *mut u64, 8 * INPUTS * CASES => usize)).unwrap();
    driver!(cuMemAlloc_v2(&mut outputs => *mut u64, 8 * OUTPUTS * CASES => usize)).unwrap();
    // Compiling takes most of the time, and is quicker in batches.
    for batch in forms.chunks(100) {
        let kernels: String = batch.iter().enumerate().map(|(index, form)| form.ptx(&format!("form{index}"))).collect();
        let (text, mut module) = (CString::new(form::HEADER.to_owned() + &kernels).unwrap(), 0);
        driver!(cuModuleLoadData(&mut module => *mut usize, text.as_ptr() => *const c_char)).unwrap();
        for (index, form) in batch.iter().enumerate() {
            let answers =
                launch(module, index, form, [inputs, outputs]).unwrap_or_else(|why| panic!("{}: {why}", form.code));
            file.write_all(&[form.code.as_bytes(), b"\n", &answers].concat()).unwrap();
        }
    }
    println!("recorded {} forms", forms.len());
}

fn launch(module: usize, index: usize, form: &Form, buffers: [u64; 2]) -> Result<Vec<u8>, String> {
    let (name, mut kernel) = (CString::new(format!("form{index}")).unwrap(), 0);
    let (operands, mut answers) = (form.operands(), vec![0; 8 * OUTPUTS * CASES]);
    let parameters = buffers.each_ref();
    driver!(cuModuleGetFunction(&mut kernel => *mut usize, module => usize, name.as_ptr() => *const c_char))?;
    driver!(cuMemcpyHtoD_v2(buffers[0] => u64, operands.as_ptr() => *const u64, 8 * operands.len() => usize))?;
    driver!(cuLaunchKernel(
        kernel => usize, CASES as u32 / THREADS => u32, 1 => u32, 1 => u32, THREADS => u32, 1 => u32, 1 => u32,
        0 => u32, 0 => usize, parameters.as_ptr() => *const &u64, 0 => usize
    ))?;
    driver!(cuMemcpyDtoH_v2(answers.as_mut_ptr() => *mut u8, buffers[1] => u64, answers.len() => usize))?;
    Ok(answers)
}
