//! The simulated driver, as programs see it.

mod client;
mod faults;
mod features;
mod limits;
mod other_clients;
