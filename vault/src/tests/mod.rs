//! The vault by itself: its files, and peers that do not keep to their part.

mod files;
mod peers;

use protocol::keys::OwnerKeys;
use protocol::messages::owner::{Access, Put, Salt, Supply};
use protocol::rules::Credential;
use protocol::secret::Secret;

const BEARER: &str = r#"{ kind = "bearer" }"#;
const REFRESH: &str = r#"{ kind = "oauth2", token_url = "https://a.test/t", client_id = "c", grant = "refresh_token" }"#;

fn keys(seed: u8) -> OwnerKeys {
    OwnerKeys::from_derived(&[[seed; 32], [!seed; 32]])
}

fn access(seed: u8) -> Access {
    let keys = keys(seed);
    Access { salt: Salt([seed; 16]), opening: keys.opening, owner: keys.signer.public() }
}

fn http(name: &str, auth: &str) -> String {
    format!(
        "name = '{name}'\n[http]\norigin = 'https://a.test'\nauth = {auth}\n\
         [capabilities.read]\neffect = 'read'\nallow = ['GET /**']\nfields = 'all'\n"
    )
}

fn put(source: &str, secret: &str) -> Put {
    let supply = Supply::given(Secret::new(secret.as_bytes()));
    Put {
        rules: Credential::parse(source).unwrap(),
        supply,
        further: Default::default(),
        replace: true,
    }
}
