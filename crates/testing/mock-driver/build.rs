#[path = "../../os/linking.rs"]
mod linking;

fn main() {
    linking::as_driver();
}
