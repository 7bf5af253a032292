//! Addresses and networks.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};
use prefix_trie::joint::JointPrefixSet;

/// Drops a port, brackets and a zone, and unmaps `::ffff:a.b.c.d`.
pub fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    let text = std::str::from_utf8(bytes).ok()?.trim();
    let address = text
        .parse()
        .or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()))
        .or_else(|_| text.trim_start_matches('[').split([']', '%']).next().unwrap_or_default().parse::<IpAddr>());
    address.ok().map(|address| address.to_canonical())
}

pub fn parse_network(text: &str) -> Result<IpNet, String> {
    let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    let network =
        network.map_err(|_| format!("`{text}` is not a network: write it as 192.0.2.0/24 or 2001:db8::/32"))?;
    // Addresses are unmapped, so a mapped network would never match.
    let unmapped = match (network.addr().to_canonical(), network) {
        (IpAddr::V4(address), IpNet::V6(mapped)) => {
            mapped.prefix_len().checked_sub(96).and_then(|length| Ipv4Net::new(address, length).ok()).map(IpNet::V4)
        }
        _ => None,
    };
    Ok(unmapped.unwrap_or(network).trunc())
}

pub struct Networks(JointPrefixSet<IpNet>);

impl Networks {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self(networks.into_iter().collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.is_covered(&address.into())
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|network| self.0.is_covered(&network))
    }
}
