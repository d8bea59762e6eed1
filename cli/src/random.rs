//! The random values that a new container is given.

use podspy_api::Problem;
use podspy_api::visit::Secret;

pub fn secret() -> Result<Secret, Problem> {
    bytes().map(Secret::new)
}

/// The port is below those of outgoing connections and of NodePorts, and above those that apps choose.
pub fn port() -> Result<u16, Problem> {
    Ok(20_000 + u16::from_le_bytes(bytes()?) % 7000)
}

fn bytes<const COUNT: usize>() -> Result<[u8; COUNT], Problem> {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes).map_err(|error| Problem::internal("get random bytes", error))?;
    Ok(bytes)
}
