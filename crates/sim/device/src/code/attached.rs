//! The PTX that a program says its machine code was compiled from, which the simulator runs in that code's place.

use super::image::read_image;
use crate::boundary::In;
use culprit_os::sync::Mutex;
use std::sync::Arc;

struct Attached {
    image: Vec<u8>,
    ptx: Arc<[u8]>,
}

static ATTACHED: Mutex<Vec<Attached>> = Mutex::new(Vec::new());

/// `image` came from a file, which may have padding after it, or from a pointer, which gives none.
pub fn ptx_of(image: &[u8]) -> Option<Arc<[u8]>> {
    let attached = ATTACHED.lock();
    attached.iter().rfind(|known| image.starts_with(&known.image)).map(|known| known.ptx.clone())
}

exports! {
    before_init:

    fn [culprit_sim_attach_ptx](_sim, image: In<u8>, ptx: In<u8>) {
        let new = Attached { image: read_image(image)?, ptx: ptx.text()?.to_bytes().into() };
        crate::require(!new.image.is_empty())?;
        let mut attached = ATTACHED.lock();
        attached.retain(|known| known.image != new.image);
        attached.push(new);
        Ok(())
    }
}
