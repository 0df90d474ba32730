//! Argon2id at RFC 9106's second choice. The vault's format fixes the cost: no peer has a say in it.
//! The test kit compiles this file too.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use zeroize::Zeroizing;

/// The opening key and the signing seed.
pub type Derived = Zeroizing<[[u8; 32]; 2]>;

pub fn stretch(passphrase: &str, salt: &[u8]) -> argon2::Result<Derived> {
    let params = Params::new(64 * 1024, 3, 4, None)?;
    let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
    let mut derived = Derived::default();
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into_with_memory(
        passphrase.as_bytes(),
        salt,
        derived.as_flattened_mut(),
        &mut memory[..],
    )?;
    Ok(derived)
}
