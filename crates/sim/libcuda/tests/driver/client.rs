//! Builds and runs `programs/client.cpp`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub struct Client {
    nvcc: PathBuf,
    folder: PathBuf,
}

/// A folder that holds the simulator under the driver's names.
pub static LIBRARY_FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sim-driver");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libculprit_sim_libcuda.so");
    for name in ["libcuda.so", "libcuda.so.1"] {
        std::os::unix::fs::symlink(&library, folder.join(name)).unwrap();
    }
    folder
});

static CLIENT: LazyLock<Option<Client>> = LazyLock::new(|| {
    let client = Client { nvcc: std::env::var_os("CULPRIT_TEST_NVCC")?.into(), folder: LIBRARY_FOLDER.clone() };
    client.compile("kernels", &["-fatbin", "-lineinfo"]);
    let mut compiler = Command::new("g++");
    compiler.arg(source("client.cpp")).arg(client.path("libcuda.so")).arg("-I").arg(client.header("."));
    succeed(compiler.arg("-o").arg(client.path("client")));
    Some(client)
});

pub fn client() -> Option<&'static Client> {
    culprit_prerequisites::needed("CULPRIT_TEST_NVCC").and(CLIENT.as_ref())
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Client {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn header(&self, name: &str) -> PathBuf {
        self.nvcc.with_file_name("../include").join(name)
    }

    pub fn compile(&self, image: &str, options: &[&str]) {
        succeed(Command::new(&self.nvcc).args(options).arg(source("kernels.cu")).arg("-o").arg(self.path(image)));
    }

    pub fn with_image(&self, image: &str, scene: &str) -> Command {
        let mut command = Command::new("timeout");
        command.arg("180").arg(self.path("client")).arg(self.path(image)).arg(scene);
        command.env("LD_LIBRARY_PATH", &self.folder).env("CULPRIT_SIM_DEVICES", "2").env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    pub fn command(&self, scene: &str) -> Command {
        self.with_image("kernels", scene)
    }

    pub fn play(&self, scene: &str) -> String {
        succeed(&mut self.command(scene))
    }
}
