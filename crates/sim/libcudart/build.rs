#[path = "../../os/linking.rs"]
mod linking;

fn main() {
    linking::never_unload();
    linking::with_versions();
}
