//! A checkup for a terminal.

use super::Checkup;
use super::driver::{Failure, Gpu};
use super::features::Works;
use super::program::{Part, Program};
use culprit_report::text::{self, Page, Style};
use culprit_report::words;

impl Checkup {
    pub fn to_text(&self, colour: bool) -> String {
        let mut page = Page::new(colour);
        let mut row =
            |label: &str, value: &str| page.line(&[(Style::Strong, &format!("{label:<9}")), (Style::Plain, value)]);
        row("machine", &self.describe_machine());
        row("driver", &self.describe_driver());
        for (index, gpu) in self.devices.iter().enumerate() {
            row(&format!("GPU {index}"), &describe_gpu(gpu));
        }
        let toolkit = self.toolkit.as_ref().map(|toolkit| format!("nvcc {} ({})", toolkit.version, toolkit.nvcc));
        row("toolkit", toolkit.as_deref().unwrap_or("no nvcc found; culprit needs none"));
        let no_decoder =
            format!("none found; to check kernels without PTX, {}", culprit_check_abi::lifted::HOW_TO_GET_DECODER);
        row("nvdisasm", self.decoder.as_deref().unwrap_or(&no_decoder));
        if let Some(program) = &self.program {
            row("program", &describe_program(program));
            program.parts.iter().for_each(|part| row("", &describe_part(part)));
        }

        page.plain("");
        page.line(&[(Style::Strong, "what works here")]);
        for feature in &self.features {
            let (style, works) = match feature.works {
                Works::Yes => (Style::Plain, "yes"),
                Works::Partly => (Style::Warning, "partly"),
                Works::No => (Style::Error, "no"),
            };
            let why = feature.why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            page.line(&[(Style::Plain, &format!("  {:<18}", feature.name)), (style, works), (Style::Plain, &why)]);
        }
        let mut parts = vec![page.finish()];
        parts.extend(self.findings.iter().map(|finding| text::finding(finding, false, colour)));
        if self.findings.is_empty() {
            parts.push("no problems found\n".into());
        }
        parts.join("\n")
    }

    fn describe_machine(&self) -> String {
        let machine = &self.machine;
        let system = match (machine.wsl, machine.jetson) {
            (true, _) => "WSL",
            (_, true) => "Jetson",
            _ => culprit_os::names::SYSTEM,
        };
        let mut text = format!("{system} on {}", std::env::consts::ARCH);
        if machine.container {
            text += ", in a container";
        }
        text.extend(machine.kernel_module.iter().map(|version| format!(", NVIDIA kernel module {version}")));
        text
    }

    fn describe_driver(&self) -> String {
        let driver = &self.driver;
        let Some(library) = &driver.library else { return "none that loads".into() };
        let mut facts: Vec<String> = driver.release().map(str::to_owned).into_iter().collect();
        facts.extend(driver.cuda.map(|cuda| format!("supports CUDA {cuda}")));
        facts.extend(driver.failure.as_ref().map(|failure| match failure {
            Failure::Hung => "hangs".into(),
            _ => "does not start".into(),
        }));
        format!("{} ({})", facts.join(", "), if driver.simulated { "the simulator" } else { library })
    }
}

fn describe_gpu(gpu: &Gpu) -> String {
    let mut facts = vec![gpu.name.clone(), format!("sm_{}", gpu.architecture)];
    facts.extend(gpu.memory_bytes.map(words::bytes));
    let traits = [
        (gpu.watchdog, "a watchdog stops long kernels"),
        (gpu.exclusive, "one process at a time"),
        (!gpu.concurrent_managed_access, "the host may not touch managed memory during a kernel"),
    ];
    facts.extend(traits.into_iter().filter(|(has, _)| *has).map(|(_, text)| text.to_owned()));
    facts.join(", ")
}

fn describe_program(program: &Program) -> String {
    let program_finding = match &program.unchecked {
        Some(why) => format!(": not examined: {why}"),
        None if !program.parts.is_empty() => String::new(),
        None if program.is_python => ": no CUDA framework found".into(),
        None if program.has_ptx => ": it holds PTX text, which it loads as it runs".into(),
        None => ": no device code found; it may load some as it runs".into(),
    };
    format!("{}{program_finding}", program.path)
}

fn describe_part(part: &Part) -> String {
    let mut facts: Vec<String> = part.cuda.iter().map(|cuda| format!("built for CUDA {}", cuda.major)).collect();
    if part.is_cpu_only {
        facts.push("a build with no CUDA support".into());
    } else if part.compiles_at_run_time {
        facts.push("compiles its kernels as it runs".into());
    } else if !part.fatbins.is_empty() {
        facts.push(part.holdings());
    }
    facts.extend(part.has_line_tables.map(|has| if has { "line tables" } else { "no line tables" }.into()));
    format!("{}: {}", part.name, facts.join("; "))
}

impl Part {
    /// `machine code for sm_80, sm_90; PTX 8.4 for sm_90`.
    pub(super) fn holdings(&self) -> String {
        let version = self.ptx_version.map(|version| format!(" {version}")).unwrap_or_default();
        let list = |what: &str, version: &str, targets: &[String]| match targets {
            [] => format!("no {what}"),
            _ => format!("{what}{version} for {}", targets.join(", ")),
        };
        format!("{}; {}", list("machine code", "", &self.machine_code), list("PTX", &version, &self.ptx))
    }
}
