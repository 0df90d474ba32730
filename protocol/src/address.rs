//! Where a credential may be taken.

use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// Set where the credential would travel unencrypted.
    pub loopback_only: bool,
}

impl Destination {
    pub fn permits(&self, address: IpAddr) -> bool {
        if self.loopback_only { address.to_canonical().is_loopback() } else { permitted(address) }
    }
}

/// The URL's host, if that is an address and not a name.
pub fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(ip) => Some(ip.into()),
        Host::Ipv6(ip) => Some(ip.into()),
        Host::Domain(_) => None,
    }
}

/// False for link-local addresses, where clouds keep their metadata services, for those services'
/// other addresses, and for addresses that name no one host.
pub fn permitted(address: IpAddr) -> bool {
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const EC2: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let many = v4.is_unspecified() || v4.is_multicast() || v4.is_broadcast();
            !(v4.is_link_local() || v4 == ALIBABA || many)
        }
        IpAddr::V6(v6) => match v6.octets() {
            // NAT64 carries an IPv4 address.
            [0, 0x64, 0xff, 0x9b, .., a, b, c, d] => permitted(IpAddr::from([a, b, c, d])),
            _ => {
                !(v6.is_unicast_link_local()
                    || v6 == EC2
                    || v6.is_unspecified()
                    || v6.is_multicast())
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // P3
    #[test]
    fn link_local_addresses_are_refused_in_every_spelling() {
        let refused =
            ["169.254.0.1", "::ffff:169.254.0.1", "64:ff9b::a9fe:1", "fe80::1", "0.0.0.0", "::"];
        for address in refused {
            assert!(!permitted(address.parse().unwrap()), "{address}");
        }
        for address in ["127.0.0.1", "::1", "10.1.2.3", "192.0.2.7", "2001:db8::1"] {
            assert!(permitted(address.parse().unwrap()), "{address}");
        }
    }

    // P3
    #[test]
    fn plain_text_goes_to_loopback_only() {
        let plain = Destination { host: "localhost".into(), port: 80, loopback_only: true };
        assert!(plain.permits("::1".parse().unwrap()));
        assert!(!plain.permits("192.0.2.7".parse().unwrap()));
    }
}
