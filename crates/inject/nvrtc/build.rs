#[path = "../../os/linking.rs"]
mod linking;

fn main() {
    linking::with_versions();
    linking::in_front_of(linking::names::NVRTC_ALIAS);
}
